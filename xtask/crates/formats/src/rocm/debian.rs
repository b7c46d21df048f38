//! The Debian packages that hold ROCm's libraries, and others that HIP projects often need.

/// Debian has each of these in `lib<name>-dev`.
const ROCM: &str = "hipblas hipblaslt hipcub hipfft hiprand hipsolver hipsparse miopen rccl rocalution rocblas \
    rocfft rocprim rocrand rocsolver rocsparse rocthrust";
/// These parts of ROCm go by another name in a header's path, a library's or CMake's.
const RENAMED: [(&str, &str); 9] = [
    ("amd_smi", "libamd-smi-dev"),
    ("rocm", "rocm-cmake"),
    ("rocm_smi", "librocm-smi-dev"),
    ("rocm_smi64", "librocm-smi-dev"),
    ("rocmcmakebuildtools", "rocm-cmake"),
    ("roctracer", "libroctx-dev"),
    ("roctx", "libroctx-dev"),
    ("roctx64", "libroctx-dev"),
    ("thrust", "librocthrust-dev"),
];
const OTHERS: [(&str, &str); 14] = [
    ("blas", "libopenblas-dev"),
    ("eigen3", "libeigen3-dev"),
    ("fmt", "libfmt-dev"),
    ("gtest", "libgtest-dev"),
    ("lapack", "libopenblas-dev"),
    ("mpi", "libopenmpi-dev"),
    ("nanobind", "nanobind-dev"),
    ("nlohmann_json", "nlohmann-json3-dev"),
    ("pkgconfig", "pkgconf"),
    ("pybind11", "pybind11-dev"),
    ("spdlog", "libspdlog-dev"),
    ("tbb", "libtbb-dev"),
    ("zlib", "zlib1g-dev"),
    ("zstd", "libzstd-dev"),
];

/// The suite sid cannot install this package beside hipcc. The suite experimental can.
pub const ONLY_IN_EXPERIMENTAL: &str = "librccl-dev";

/// Gives the package for a part of ROCm. `name` is a header's path, a library, `-l` flag or CMake target, or the
/// name of a CMake package.
pub fn rocm_package(name: &str) -> Option<String> {
    let name = stem(name);
    if ROCM.split(' ').any(|known| known == name) {
        return Some(format!("lib{name}-dev"));
    }
    look_up(&RENAMED, &name)
}

/// Gives the package for a part of ROCm or for a well-known library.
pub fn package(name: &str) -> Option<String> {
    rocm_package(name).or_else(|| look_up(&OTHERS, &stem(name)))
}

fn stem(name: &str) -> String {
    let name = name.rsplit("::").next().unwrap_or(name);
    let name = name.strip_prefix("-l").or(name.strip_prefix("lib")).unwrap_or(name);
    name.split(['/', '.']).next().unwrap_or(name).to_lowercase()
}

fn look_up(table: &[(&str, &str)], name: &str) -> Option<String> {
    table.iter().find(|(known, _)| *known == name).map(|(_, package)| (*package).to_owned())
}
