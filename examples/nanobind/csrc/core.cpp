#include <nanobind/nanobind.h>
#include <nanobind/stl/vector.h>

extern "C" const char* scale_on_gpu(float* values, int count, float factor);

NB_MODULE(_core, module) {
  module.def("scale", [](std::vector<float> values, float factor) {
    if (const char* error = scale_on_gpu(values.data(), values.size(), factor)) throw std::runtime_error(error);
    return values;
  });
}
