// The dense product by hipBLASLt or cuBLASLt, whose interfaces differ only in their names.
#include <cstdio>

#include "gpu/blas_handles.h"

#if BUILD_HIP
#include <hipblaslt/hipblaslt.h>
#define LT(name) hipblasLt##name
#define BLAS(name) HIPBLAS##name
#define REAL(name) HIP_R_##name
using BlasStatus = hipblasStatus_t;
#else
#include <cublasLt.h>
#define LT(name) cublasLt##name
#define BLAS(name) CUBLAS##name
#define REAL(name) CUDA_R_##name
using BlasStatus = cublasStatus_t;
#endif

#define RETURN_IF_FAILED(call) \
    if (const BlasStatus status = call; status != BLAS(_STATUS_SUCCESS)) return status

namespace nibble::backend {
namespace {

template <class Handle, auto destroy>
struct Owned {
    Handle handle = nullptr;
    Owned() = default;
    Owned(const Owned&) = delete;
    ~Owned() {
        if (handle) destroy(handle);
    }
};

// BLAS is column-major, so it is asked for the transpose: out' = weight * x'.
BlasStatus multiply(LT(Handle_t) handle, int dtype, const void* x, const void* weight, void* out,
                    Shape shape, Stream stream) {
    Owned<LT(MatmulDesc_t), LT(MatmulDescDestroy)> product;
    RETURN_IF_FAILED(LT(MatmulDescCreate)(&product.handle, BLAS(_COMPUTE_32F), REAL(32F)));
    const int32_t transpose = BLAS(_OP_T);
    RETURN_IF_FAILED(LT(MatmulDescSetAttribute)(product.handle, BLAS(LT_MATMUL_DESC_TRANSA),
                                                &transpose, sizeof transpose));

    const auto type = dtype == NIBBLE_FLOAT32   ? REAL(32F)
                      : dtype == NIBBLE_FLOAT16 ? REAL(16F)
                                                : REAL(16BF);
    Owned<LT(MatrixLayout_t), LT(MatrixLayoutDestroy)> a, b, c;
    RETURN_IF_FAILED(LT(MatrixLayoutCreate)(&a.handle, type, shape.k, shape.n, shape.k));
    RETURN_IF_FAILED(LT(MatrixLayoutCreate)(&b.handle, type, shape.k, shape.m, shape.k));
    RETURN_IF_FAILED(LT(MatrixLayoutCreate)(&c.handle, type, shape.n, shape.m, shape.n));

    // The default preference allows no workspace, so a call allocates nothing on the device.
    Owned<LT(MatmulPreference_t), LT(MatmulPreferenceDestroy)> preference;
    RETURN_IF_FAILED(LT(MatmulPreferenceCreate)(&preference.handle));
    LT(MatmulHeuristicResult_t) best{};
    int found = 0;
    RETURN_IF_FAILED(LT(MatmulAlgoGetHeuristic)(handle, product.handle, a.handle, b.handle,
                                                c.handle, c.handle, preference.handle, 1, &best,
                                                &found));
    if (found == 0) return BLAS(_STATUS_NOT_SUPPORTED);

    const float one = 1, zero = 0;
    return LT(Matmul)(handle, product.handle, &one, weight, a.handle, x, b.handle, &zero, out,
                      c.handle, out, c.handle, &best.algo, nullptr, 0, stream);
}

nibble_status ours(BlasStatus status) {
    const char* library = BUILD_HIP ? "hipBLASLt" : "cuBLASLt";
    if (status == BLAS(_STATUS_SUCCESS)) return NIBBLE_OK;
    if (status == BLAS(_STATUS_ALLOC_FAILED)) {
        return fail(NIBBLE_OUT_OF_MEMORY, library, "out of memory");
    }
    // The arguments are known to be valid, and hipBLASLt says "invalid value" on a GPU for which
    // it ships no kernels.
    if (status == BLAS(_STATUS_NOT_SUPPORTED) || status == BLAS(_STATUS_ARCH_MISMATCH) ||
        status == BLAS(_STATUS_INVALID_VALUE)) {
        return fail(NIBBLE_UNSUPPORTED, library, "no kernel for this GPU, dtype and shape");
    }
    char reason[32];
    std::snprintf(reason, sizeof reason, "status %d", int(status));
    return fail(NIBBLE_RUNTIME_ERROR, library, reason);
}

nibble_status create(LT(Handle_t) * handle) { return ours(LT(Create)(handle)); }

}  // namespace

nibble_status gemm_blas(int dtype, const void* x, const void* weight, void* out, Shape shape,
                        void* stream) {
    static BlasHandles<LT(Handle_t)> handles(create);
    LT(Handle_t) handle;
    if (const auto status = check_device()) return status;
    if (const auto status = handles.get(Stream(stream), handle)) return status;
    return ours(multiply(handle, dtype, x, weight, out, shape, Stream(stream)));
}

}  // namespace nibble::backend
