#include <ATen/core/Tensor.h>
#include <Python.h>
#include <torch/library.h>

// This comes last, since a macro in HIP 6.4's headers breaks the <format> of a new GCC.
#include <c10/cuda/CUDAStream.h>

void scale_on_gpu(float* values, long count, float factor, cudaStream_t stream);

static void scale(at::Tensor values, double factor) {
  TORCH_CHECK(values.is_cuda() && values.is_contiguous(), "expected a contiguous tensor on the GPU");
  scale_on_gpu(values.data_ptr<float>(), values.numel(), factor, c10::cuda::getCurrentCUDAStream());
}

TORCH_LIBRARY(scaler, library) { library.def("scale_(Tensor(a!) values, float factor) -> ()", &scale); }

// Importing the empty module registers the operator.
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_core"};
PyMODINIT_FUNC PyInit__core() { return PyModuleDef_Init(&module); }
