// The dense product by hipBLAS, for distributions that have no hipBLASLt.
#include <hipblas/hipblas.h>
#include <rocblas/rocblas.h>

#include <mutex>

#include "gpu/blas_handles.h"

namespace nibble::backend {
namespace {

#if hipblasVersionMajor >= 3
constexpr hipDataType kTypes[] = {HIP_R_32F, HIP_R_16F, HIP_R_16BF};
constexpr auto kCompute = HIPBLAS_COMPUTE_32F;
#else
constexpr hipblasDatatype_t kTypes[] = {HIPBLAS_R_32F, HIPBLAS_R_16F, HIPBLAS_R_16B};
constexpr auto kCompute = HIPBLAS_R_32F;
#endif

nibble_status ours(hipblasStatus_t status) {
    if (status == HIPBLAS_STATUS_SUCCESS) return NIBBLE_OK;
    nibble_status kind = NIBBLE_RUNTIME_ERROR;
    if (status == HIPBLAS_STATUS_ALLOC_FAILED) kind = NIBBLE_OUT_OF_MEMORY;
    if (status == HIPBLAS_STATUS_NOT_SUPPORTED) kind = NIBBLE_UNSUPPORTED;
    return fail(kind, "hipBLAS", hipblasStatusToString(status));
}

nibble_status create(hipblasHandle_t* handle) {
#if ROCBLAS_VERSION_MAJOR < 4
    // Left to load its kernels on first use, an older rocBLAS faults with several GPUs.
    if (static bool initialized = false; !initialized) {
        rocblas_initialize();
        initialized = true;
    }
#endif
    return ours(hipblasCreate(handle));
}

hipblasStatus_t multiply(hipblasHandle_t handle, int dtype, const void* x, const void* weight,
                         void* out, Shape shape, Stream stream) {
    // Two threads may use one stream, but not one handle at the same time.
    static std::mutex mutex;
    const std::lock_guard<std::mutex> lock(mutex);
    if (const auto status = hipblasSetStream(handle, stream)) return status;

    // BLAS is column-major, so it is asked for the transpose: out' = weight * x'.
    const int m = int(shape.m), n = int(shape.n), k = int(shape.k);
    const float one = 1, zero = 0;
    const auto type = kTypes[dtype];
    return hipblasGemmEx(handle, HIPBLAS_OP_T, HIPBLAS_OP_N, n, m, k, &one, weight, type, k, x,
                         type, k, &zero, out, type, n, kCompute, HIPBLAS_GEMM_DEFAULT);
}

}  // namespace

nibble_status gemm_blas(int dtype, const void* x, const void* weight, void* out, Shape shape,
                        void* stream) {
    static BlasHandles<hipblasHandle_t> handles(create);
    hipblasHandle_t handle;
    // rocBLAS ends the process if it starts with no device.
    if (const auto status = check_device()) return status;
    if (const auto status = handles.get(Stream(stream), handle)) return status;
    return ours(multiply(handle, dtype, x, weight, out, shape, Stream(stream)));
}

}  // namespace nibble::backend
