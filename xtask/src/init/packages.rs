//! The Debian packages that provide what a project's build looks for.

use std::collections::BTreeSet;
use std::path::Path;

use super::cmake::Outcome;
use super::python::PythonProject;
use super::script::read_start;

/// The same for every project, so that those which need no more share one root.
const USUAL: [&str; 4] = ["hipcc", "libhipblas-dev", "librocblas-dev", "libhipblaslt-dev"];
/// Each is in `lib<name>-dev`.
const ROCM: &str = "hipblas hipblaslt hipcub hipfft hiprand hipsolver hipsparse miopen rccl rocalution rocblas \
    rocfft rocprim rocrand rocsolver rocsparse rocthrust";
const OTHERS: [(&str, &str); 14] = [
    ("eigen3", "libeigen3-dev"),
    ("fmt", "libfmt-dev"),
    ("gtest", "libgtest-dev"),
    ("nanobind", "nanobind-dev"),
    ("nlohmann_json", "nlohmann-json3-dev"),
    ("pkgconfig", "pkgconf"),
    ("pybind11", "pybind11-dev"),
    ("rocm", "rocm-cmake"),
    ("rocm_smi", "librocm-smi-dev"),
    ("rocmcmakebuildtools", "rocm-cmake"),
    ("spdlog", "libspdlog-dev"),
    ("tbb", "libtbb-dev"),
    ("zlib", "zlib1g-dev"),
    ("zstd", "libzstd-dev"),
];
/// What comes with every root, or with `hipcc`.
const PRESENT: &str =
    "amd_comgr git hip hip-lang hipblas-common hiprtc hsa-runtime64 openmp python python3 threads";

/// The start of an included path, and the ROCm libraries that it needs. PyTorch turns CUDA's headers into HIP's.
const HEADERS: [(&str, &str); 10] = [
    ("thrust/", "rocthrust"),
    ("cub/", "hipcub"),
    ("cufft", "hipfft"),
    ("curand", "hiprand"),
    ("cusolver", "hipsolver"),
    ("cusparse", "hipsparse"),
    ("ATen/cuda/CUDAContext", "hipsparse hipsolver"),
    ("ATen/hip/HIPContext", "hipsparse hipsolver"),
    ("ATen/cuda/Exceptions", "hipsparse hipsolver"),
    ("nccl.h", "rccl"),
];
const SOURCE_ENDINGS: [&str; 9] = ["hip", "cu", "cuh", "cpp", "cc", "cxx", "h", "hpp", "inl"];
/// Folders whose sources the wheel does not need, or that hold far more than it needs.
const NOT_BUILT: [&str; 8] =
    ["benchmarks", "build", "docs", "examples", "test", "tests", "third_party", "venv"];
const MAX_ENTRIES: usize = 5000;
const MAX_SOURCE_BYTES: usize = 8_000_000;

pub struct Packages {
    pub names: Vec<String>,
    /// Required packages of CMake's that no known Debian package provides.
    pub unknown: Vec<String>,
}

fn rocm_package(name: &str) -> Option<String> {
    ROCM.split(' ').find(|known| known.eq_ignore_ascii_case(name)).map(|known| format!("lib{known}-dev"))
}

/// What the CMake files find and link. A package that `is_supplied` comes from elsewhere.
fn of_cmake(outcomes: &[&Outcome], is_supplied: impl Fn(&str) -> bool) -> (BTreeSet<String>, Vec<String>) {
    let (mut extra, mut unknown) = (BTreeSet::new(), BTreeSet::new());
    for (name, required) in outcomes.iter().flat_map(|outcome| &outcome.packages) {
        let lower = name.to_lowercase();
        let required = *required && !is_supplied(&lower) && !PRESENT.split(' ').any(|known| known == lower);
        let other = OTHERS.iter().find(|(known, _)| required && *known == lower);
        let package = rocm_package(name).or(other.map(|(_, package)| (*package).to_owned()));
        if package.is_none() && required {
            unknown.insert(name.clone());
        }
        extra.extend(package);
    }
    let linked = outcomes.iter().flat_map(|outcome| &outcome.linked);
    extra.extend(linked.filter_map(|name| rocm_package(name.rsplit(':').next()?.trim_start_matches("-l"))));
    (extra, unknown.into_iter().collect())
}

/// The ROCm libraries whose headers the sources include.
fn of_sources(source: &Path) -> BTreeSet<String> {
    let walk = walkdir::WalkDir::new(source).sort_by_file_name().into_iter().filter_entry(|entry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !name.starts_with('.') && !NOT_BUILT.contains(&&*name)
    });
    let is_source =
        |path: &Path| path.extension().is_some_and(|it| SOURCE_ENDINGS.iter().any(|end| it == *end));
    let (mut found, mut bytes) = (BTreeSet::new(), 0);
    for entry in walk.take(MAX_ENTRIES).flatten().filter(|entry| is_source(entry.path())) {
        let text = read_start(entry.path());
        for path in text.split("#include").skip(1).map(|rest| rest.trim_start_matches([' ', '<', '"'])) {
            let known = HEADERS.iter().filter(|(start, _)| path.starts_with(start));
            let names = known.flat_map(|(_, names)| names.split(' ')).chain(path.split(['/', '.']).next());
            found.extend(names.filter_map(rocm_package));
        }
        bytes += text.len();
        if bytes > MAX_SOURCE_BYTES {
            break;
        }
    }
    found
}

impl Packages {
    fn new(mut extra: BTreeSet<String>, unknown: Vec<String>) -> Self {
        extra.retain(|package| !USUAL.contains(&package.as_str()));
        Self { names: USUAL.map(str::to_owned).into_iter().chain(extra).collect(), unknown }
    }

    pub fn for_cmake(source: &Path, outcomes: &[&Outcome]) -> Self {
        let (mut extra, unknown) = of_cmake(outcomes, |_| false);
        extra.extend(of_sources(source));
        if outcomes.iter().any(|outcome| !outcome.extensions.is_empty()) {
            extra.insert("python3-dev".to_owned());
        }
        Self::new(extra, unknown)
    }

    /// Python, PyTorch and the build requirements come from their indexes.
    pub fn for_backend(source: &Path, python: &PythonProject, cmake: Option<&Outcome>, torch: bool) -> Self {
        let is_supplied =
            |name: &str| ["torch", "pythonlibs", "pythoninterp"].contains(&name) || python.builds_with(name);
        let (mut extra, unknown) = of_cmake(cmake.as_slice(), is_supplied);
        extra.extend(of_sources(source));
        let words = python.setup.words().chain(python.meson.words());
        extra.extend(words.filter_map(|word| rocm_package(word.trim_start_matches('l'))));
        extra.extend(python.meson.mentions(&["dependency("]).then(|| "pkgconf".to_owned()));
        // PyTorch's own headers include it.
        extra.extend(rocm_package("rocthrust").filter(|_| torch));
        Self::new(extra, unknown)
    }
}
