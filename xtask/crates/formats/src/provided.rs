//! The libraries that a wheel may need without carrying them, because something else brings them.
//!
//! Each is listed as its file name without `lib` and from the first dot on, so a copy that a repair tool
//! renamed does not pass for the original. The manylinux policy has its own list.

use crate::binary::Linkage;
use crate::python::metadata::split_name;

const ROCM: &str = "amdhip64 hiprtc hiprtc-builtins hsa-runtime64 hsakmt hsa-amd-aqlprofile64 amd_comgr \
    amd_comgr_loader amd_smi amdocl64 hipblas hipblaslt hipfft hipfftw hiprand hipsolver hipsparse hipsparselt \
    hiptensor hipfile hipdnn_backend rocblas rocfft rocrand rocsolver rocsparse rocalution rocdecode rocjpeg \
    rocshmem rocroller rccl miopen migraphx migraphx_c migraphx_gpu migraphx_onnx migraphx_tf migraphx_device \
    roctx64 roctracer64 rocprofiler64 rocprofiler64v2 rocprofiler-register rocprofiler-sdk rocprofiler-sdk-roctx \
    rocprofiler-sdk-rocpd rocm_smi64 rocm-core rocm-dbgapi rocm-openblas rocm_kpack";
const CUDA: &str = "cuda nvcuda cudart cublas cublaslt cufft cufftw curand cusolver cusolvermg cusparse cusparselt \
    cudnn cufile cupti cutensor nccl nvrtc nvrtc-builtins nvjitlink nvfatbin nvjpeg nvtoolsext nvidia-ml nvml \
    nvshmem_host";
const ONEAPI: &str = "sycl ur_loader ze_loader opencl svml imf irng intlc iomp5 tbb tbbmalloc dnnl ccl umf mkl_rt \
    mkl_core mkl_sycl mkl_sycl_blas mkl_sycl_dft mkl_sycl_lapack mkl_sycl_rng mkl_sycl_sparse mkl_intel_lp64 \
    mkl_intel_ilp64 mkl_intel_thread mkl_gnu_thread mkl_tbb_thread mkl_sequential";
/// These are the Windows names of oneAPI's compiler libraries, and what a graphics driver installs.
const OTHER_GPU_DLLS: &str = "mmd svml_dispmd iomp5md ur_win_proxy_loader vulkan-1";
const PYTORCH: &str = "torch torch_cpu torch_hip torch_cuda torch_cuda_linalg torch_xpu torch_python \
    torch_global_deps torch_nvshmem torch_rocshmem c10 c10_hip c10_cuda c10_xpu shm caffe2_nvrtc aotriton_v2";
/// These are the DLLs that every desktop and server edition of Windows has.
const WINDOWS: &str = "advapi32 authz avicap32 avrt bcrypt bcryptprimitives cabinet cfgmgr32 combase comctl32 \
    comdlg32 credui crypt32 cryptbase cryptui d2d1 d3d9 d3d11 d3d12 d3dcompiler_47 dbgeng dbghelp dcomp dhcpcsvc \
    dinput8 directml dnsapi dsound dwmapi dwrite dxcore dxgi dxva2 fwpuclnt gdi32 gdiplus glu32 hid httpapi icu \
    icuin icuuc imagehlp imm32 iphlpapi kernel32 kernelbase ktmw32 mf mfplat mfreadwrite mpr mscoree msi msimg32 \
    msvcp_win msvcrt msvfw32 mswsock ncrypt netapi32 normaliz ntdll odbc32 ole32 oleacc oleaut32 opengl32 pdh \
    powrprof propsys psapi rpcrt4 rstrtmgr sechost secur32 setupapi shcore shell32 shlwapi sspicli tdh ucrtbase \
    uiautomationcore urlmon user32 userenv usp10 uxtheme version wer wevtapi windowscodecs winhttp wininet winmm \
    winscard winspool wintrust winusb wlanapi wldap32 ws2_32 wsock32 wtsapi32 xmllite";
/// These are the DLLs of Microsoft's redistributable. It has neither the debug runtimes nor LLVM's OpenMP
/// (`libomp140`).
const MSVC: &str = "vcruntime140 vcruntime140_1 vcruntime140_threads msvcp140 msvcp140_1 msvcp140_2 \
    msvcp140_atomic_wait msvcp140_codecvt_ids concrt140 vcomp140 vcamp140 vccorlib140 mfc140 mfc140u";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provider {
    /// It is installed on the system or by pip.
    Rocm,
    /// It is CUDA, oneAPI or a graphics driver.
    OtherGpuRuntime,
    PyTorch,
    /// It is Windows itself, or the MSVC redistributable.
    Windows,
    /// This applies only on Windows. A Linux Python need not have a `libpython`.
    Python,
}

/// Says who brings `library`, such as `libtorch_hip.so` or `KERNEL32.dll`, to a file with these `runpaths`.
/// `None` means that no runtime does. `has_pytorch` says that some file of the wheel [`links_pytorch`].
pub fn provider(library: &str, runpaths: &[String], has_pytorch: bool) -> Option<Provider> {
    if library.contains(['/', '\\']) {
        return None;
    }
    let searches_rocm = || runpaths.iter().any(|path| path.contains("rocm") && path.contains("llvm"));
    by_name(library).or_else(|| match stem(library).as_str() {
        // PyTorch carries GNU's OpenMP, and a process must have only one.
        "gomp" if has_pytorch && !is_windows(library) => Some(Provider::PyTorch),
        "omp" if searches_rocm() => Some(Provider::Rocm),
        _ => None,
    })
}

pub fn links_pytorch(linkage: &Linkage) -> bool {
    linkage.needed.iter().any(|name| by_name(name) == Some(Provider::PyTorch))
}

/// Tells whether a file needs the HIP runtime or hipRTC, renamed or not.
pub fn links_hip(linkage: &Linkage) -> bool {
    let is_hip = |name: &String| ["amdhip64", "hiprtc"].iter().any(|it| original_stem(name).starts_with(it));
    linkage.needed.iter().any(is_hip)
}

/// Tells whether a library is an OpenMP runtime, renamed or not.
pub fn is_openmp(library: &str) -> bool {
    ["gomp", "omp", "omp5", "iomp5"].contains(&original_stem(library).as_str())
}

pub fn is_rocm(library: &str) -> bool {
    by_name(library) == Some(Provider::Rocm)
}

/// Gives the name that a file had before a repair tool added its hash: `rocblas` for `librocblas-1a2b3c4d.so.4`.
pub fn original_stem(file_name: &str) -> String {
    let stem = stem(file_name);
    let is_hash = |text: &str| text.len() >= 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mut rest = stem.as_str();
    while let Some((before, _)) = rest.rsplit_once('-').filter(|(_, end)| is_hash(end)) {
        rest = before;
    }
    rest.to_owned()
}

/// Tells whether a file in a wheel is one of ROCm's own libraries, renamed or not.
pub fn is_copy_of_rocm(file_name: &str) -> bool {
    let extension = if is_windows(file_name) { "dll" } else { "so" };
    is_library(file_name) && is_rocm(&format!("{}.{extension}", original_stem(file_name)))
}

/// Gives `HIP` or `HSA`, for a file that is a copy of that runtime.
pub fn runtime_in(file_name: &str) -> Option<&'static str> {
    match original_stem(file_name).split('_').next() {
        _ if !is_copy_of_rocm(file_name) => None,
        Some("amdhip64") => Some("HIP"),
        Some("hsa-runtime64") => Some("HSA"),
        _ => None,
    }
}

/// Bindings are named after their library, as `rocblas.cpython-312-x86_64-linux-gnu.so` is.
fn is_library(file_name: &str) -> bool {
    is_windows(file_name) || (file_name.starts_with("lib") && file_name.contains(".so"))
}

fn is_windows(library: &str) -> bool {
    [".dll", ".drv"].iter().any(|extension| library.to_lowercase().ends_with(extension))
}

fn stem(library: &str) -> String {
    let lower = library.to_lowercase();
    lower.strip_prefix("lib").unwrap_or(&lower).split('.').next().unwrap_or_default().to_owned()
}

fn by_name(library: &str) -> Option<Provider> {
    let (stem, windows) = (stem(library), is_windows(library));
    let exactly = |list: &str| list.split(' ').any(|known| known == stem);
    // A GPU runtime's DLL has its version in its name: `amdhip64_7`, `hiprtc0702`, `cublas64_12`.
    let is_version = |rest: &str| windows && rest.chars().all(|c| c.is_ascii_digit() || c == '_');
    let versioned =
        |list: &str| exactly(list) || list.split(' ').any(|it| stem.strip_prefix(it).is_some_and(is_version));
    let is_python = |rest: &str| rest.trim_end_matches('t').chars().all(|c| c.is_ascii_digit());
    Some(match () {
        () if versioned(ROCM) || stem.starts_with("rocm_sysdeps_") => Provider::Rocm,
        () if versioned(CUDA) || versioned(ONEAPI) => Provider::OtherGpuRuntime,
        () if exactly(PYTORCH) => Provider::PyTorch,
        () if !windows => return None,
        () if exactly(OTHER_GPU_DLLS) => Provider::OtherGpuRuntime,
        () if exactly(WINDOWS) || exactly(MSVC) => Provider::Windows,
        () if stem.starts_with("api-ms-win-") || stem.starts_with("ext-ms-") => Provider::Windows,
        () if stem.strip_prefix("python3").is_some_and(is_python) => Provider::Python,
        () => return None,
    })
}

/// The signs that a library belongs to a package that the wheel requires, whose files are not at hand.
/// Either alone can be chance: the package `xxhash` does not hold the system's `libxxhash.so.0`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Signs {
    /// It is named after the package, as `libOpenMMAmoeba.so` is after `openmm`.
    pub name: bool,
    /// A runpath of the file that needs it leads into the package, as `$ORIGIN/../openmm/lib` does.
    pub runpath: bool,
}

impl Signs {
    /// `requires` are the wheel's `Requires-Dist` values, or only the names in them.
    pub fn find(library: &str, runpaths: &[String], requires: &[String]) -> Self {
        let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "");
        let (stem, mut signs) = (letters(&stem(library)), Self::default());
        let outward = runpaths.iter().filter(|path| path.starts_with('$') && path.contains("/.."));
        let folders =
            outward.filter_map(|path| path.split('/').skip(1).find(|it| !["..", ".", ""].contains(it)));
        let folders = Vec::from_iter(folders.map(|folder| letters(folder.trim_end_matches(".libs"))));
        for requirement in requires.iter().filter(|_| !library.contains(['/', '\\'])) {
            let whole = split_name(requirement.trim()).0;
            let name = letters(whole);
            // The folders of PyTorch and ROCm hold what the lists above name, and no more.
            if ["", "torch", "rocm"].contains(&name.as_str()) {
                continue;
            }
            // `librmm` holds librmm.so, and `scipy-openblas32` holds libscipy_openblas.so.
            let core =
                name.strip_prefix("lib").unwrap_or(&name).trim_end_matches(|c: char| c.is_ascii_digit());
            signs.name |= stem == core || (core.len() >= 4 && stem.starts_with(core));
            signs.runpath |= folders.contains(&name);
            // `apache-tvm-ffi` installs tvm_ffi/lib/libtvm_ffi.so, and `z3-solver` installs z3/lib/libz3.so.
            let words: Vec<String> = whole.split(['-', '_', '.']).map(letters).collect();
            let mut parts = (1..words.len()).flat_map(|count| words.windows(count)).map(<[_]>::concat);
            if parts.any(|part| folders.contains(&part) && stem.starts_with(&part)) {
                signs = Self { name: true, runpath: true };
            }
        }
        signs
    }

    pub fn any(self) -> bool {
        self.name || self.runpath
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(text: &str) -> Vec<String> {
        text.split_whitespace().map(str::to_owned).collect()
    }

    #[test]
    fn a_similar_name_is_not_provided() {
        for (expected, names) in [
            (Some(Provider::Rocm), "libMIOpen.so.1 librocm_sysdeps_z.so.1 amdhip64_7.dll hiprtc0702.dll"),
            (Some(Provider::OtherGpuRuntime), "libcublasLt.so.12 libsvml.so cublas64_12.dll sycl8.dll"),
            (Some(Provider::PyTorch), "libtorch.so libc10_hip.so libshm.so torch_python.dll c10.dll"),
            (Some(Provider::Windows), "KERNEL32.dll api-ms-win-crt-heap-l1-1-0.dll VCOMP140.DLL"),
            (Some(Provider::Python), "python3.dll python313t.dll"),
            (None, "librocksdb.so.8 libhipblas-1a2b3c4d.so.2 libcurl.so.4 libversion.so libgomp.so.1"),
            (None, "libomp140.x86_64.dll libomp.dll ucrtbased.dll python312_d.dll libpython3.12.so.1.0"),
            (None, "libtorchcodec.so /opt/rocm/lib/libamdhip64.so.7"),
        ] {
            for name in names.split(' ') {
                assert_eq!(provider(name, &[], false), expected, "{name}");
            }
        }
    }

    #[test]
    fn openmp_comes_with_pytorch_or_rocm() {
        assert_eq!(provider("libgomp.so.1", &[], true), Some(Provider::PyTorch));
        assert_eq!(provider("libomp.so", &list("/opt/rocm/lib/llvm/lib"), false), Some(Provider::Rocm));
    }

    #[test]
    fn signs_of_a_required_package() {
        for (library, runpaths, requires, name, runpath) in [
            ("libOpenMMAmoeba.so", "", "OpenMM==8.6.1", true, false),
            ("libscipy_openblas.so", "", "scipy-openblas32>=0.3", true, false),
            ("libhelper.so", "$ORIGIN/../other_pkg/lib", "other-pkg", false, true),
            ("libtvm_ffi.so", "$ORIGIN/../../tvm_ffi/lib", "apache-tvm-ffi<1", true, true),
            ("libz3.so.4.15", "$ORIGIN/../../z3/lib", "z3-solver", true, true),
            ("libcurl.so.4", "$ORIGIN/../../z3/lib", "z3-solver", false, false),
            ("libmagic.so.1", "", "python-magic", false, false),
            ("libhelper.so", "$ORIGIN/../other_pkg/lib", "numpy", false, false),
            ("libhelper.so", "$ORIGIN/../torch/lib", "torch", false, false),
            ("libpython3.12.so", "", "py", false, false),
        ] {
            let found = Signs::find(library, &list(runpaths), &list(requires));
            assert_eq!(found, Signs { name, runpath }, "{library} {runpaths} {requires}");
        }
    }
}
