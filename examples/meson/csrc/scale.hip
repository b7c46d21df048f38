#include <hip/hip_runtime.h>

static __global__ void multiply(float* values, int count, float factor) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) values[index] *= factor;
}

// Multiplies `values` on the GPU. Gives null, or the text of HIP's error.
extern "C" const char* scale_on_gpu(float* values, int count, float factor) {
  float* copy = nullptr;
  hipError_t status = hipMalloc(&copy, count * sizeof(float));
  if (status == hipSuccess) status = hipMemcpy(copy, values, count * sizeof(float), hipMemcpyHostToDevice);
  if (status == hipSuccess && count > 0) {
    multiply<<<(count + 255) / 256, 256>>>(copy, count, factor);
    status = hipGetLastError();
  }
  if (status == hipSuccess) status = hipMemcpy(values, copy, count * sizeof(float), hipMemcpyDeviceToHost);
  (void)hipFree(copy);
  return status == hipSuccess ? nullptr : hipGetErrorString(status);
}
