// On ROCm, PyTorch's builder translates this file to HIP.
#include <cuda_runtime.h>

static __global__ void multiply(float* values, long count, float factor) {
  long index = blockIdx.x * 256L + threadIdx.x;
  if (index < count) values[index] *= factor;
}

void scale_on_gpu(float* values, long count, float factor, cudaStream_t stream) {
  if (count > 0) multiply<<<(count + 255) / 256, 256, 0, stream>>>(values, count, factor);
}
