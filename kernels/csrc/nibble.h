/* The C interface, which is the same in the ROCm, CUDA and CPU libraries.
 *
 * Values are taken in row-major order and cut into blocks of `blocksize`, a power of two from
 * 32 to 4096; the last block may be short. `absmax` holds one float for each block. `packed`
 * holds (count + 1) / 2 bytes, with the earlier value's code in the high four bits.
 *
 * In a GPU library every array is in the current device's memory, and work is queued on
 * `stream` (null: the default stream) without waiting for it. */
#pragma once

#include <stdint.h>

#if !defined(_WIN32)
#define NIBBLE_API __attribute__((visibility("default")))
#elif defined(__HIP_DEVICE_COMPILE__)
#define NIBBLE_API /* A GPU has no DLLs, and clang warns of each mention of one. */
#elif defined(nibble_EXPORTS)
#define NIBBLE_API __declspec(dllexport)
#else
#define NIBBLE_API __declspec(dllimport)
#endif

#ifdef __cplusplus
extern "C" {
#endif

enum { NIBBLE_ABI_VERSION = 1 };
enum { NIBBLE_FLOAT32 = 0, NIBBLE_FLOAT16 = 1, NIBBLE_BFLOAT16 = 2 };

typedef enum {
    NIBBLE_OK = 0,
    NIBBLE_INVALID_ARGUMENT = 1,
    NIBBLE_NO_DEVICE = 2,
    NIBBLE_OUT_OF_MEMORY = 3,
    NIBBLE_UNSUPPORTED = 4,
    NIBBLE_RUNTIME_ERROR = 5
} nibble_status;

NIBBLE_API int nibble_abi_version(void);

/* Why this thread's last failed call failed. */
NIBBLE_API const char* nibble_last_error(void);

/* NIBBLE_OK if there is a device to run on. */
NIBBLE_API nibble_status nibble_check_device(void);

NIBBLE_API nibble_status nibble_quantize(int dtype, const void* values, uint8_t* packed,
                                         float* absmax, int64_t count, int blocksize, void* stream);

NIBBLE_API nibble_status nibble_dequantize(int dtype, const uint8_t* packed, const float* absmax,
                                           void* values, int64_t count, int blocksize,
                                           void* stream);

/* out[m][n] = x[m][k] times the transpose of the quantised weight[n][k], summed in float. */
NIBBLE_API nibble_status nibble_gemm_fused(int dtype, const void* x, const uint8_t* packed,
                                           const float* absmax, void* out, int64_t m, int64_t n,
                                           int64_t k, int blocksize, void* stream);

/* The same with a dequantised weight, by the vendor's BLAS. The arrays are aligned to 16 bytes.
 * NIBBLE_UNSUPPORTED where BLAS has no kernel for the device, and in the CPU library.
 * On AMD, call it once before a graph capture. Within one it cannot make a BLAS handle, and gives
 * NIBBLE_UNSUPPORTED if it has none left for the stream. */
NIBBLE_API nibble_status nibble_gemm_blas(int dtype, const void* x, const void* weight, void* out,
                                          int64_t m, int64_t n, int64_t k, void* stream);

/* Device memory, for callers with no GPU framework. Copies wait for the default stream. */
NIBBLE_API nibble_status nibble_allocate(void** device, int64_t bytes);
NIBBLE_API nibble_status nibble_free(void* device);
NIBBLE_API nibble_status nibble_upload(void* device, const void* host, int64_t bytes);
NIBBLE_API nibble_status nibble_download(void* host, const void* device, int64_t bytes);

#ifdef __cplusplus
}
#endif
