"""The generated projects that the compile benchmarks build."""

from pathlib import Path

CMAKE = """\
cmake_minimum_required(VERSION 3.21)
project(bench LANGUAGES CXX HIP)
set(CMAKE_HIP_STANDARD 17)
add_library(bench_rocm SHARED {sources})
{extra}
"""

# One kernel template over types, tile shapes and epilogues, as in a GEMM or attention library.
HEAVY = """\
#include <hip/hip_runtime.h>

#include <utility>

template <class T, int Rows, int Columns, int Epilogue>
__global__ void tile(const T* a, const T* b, T* c, int n) {
  __shared__ T left[Rows][64], right[Columns][64];
  T sum[Rows][Columns] = {};
  for (int k = 0; k < n; k += 64) {
#pragma unroll
    for (int i = 0; i < Rows; ++i) left[i][threadIdx.x] = a[(blockIdx.x * Rows + i) * n + k + threadIdx.x];
#pragma unroll
    for (int j = 0; j < Columns; ++j)
      right[j][threadIdx.x] = b[(blockIdx.y * Columns + j) * n + k + threadIdx.x];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < Rows; ++i)
#pragma unroll
      for (int j = 0; j < Columns; ++j) sum[i][j] += left[i][threadIdx.x ^ j] * right[j][threadIdx.x ^ i];
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < Rows; ++i)
#pragma unroll
    for (int j = 0; j < Columns; ++j) {
      T value = sum[i][j];
      c[(i * Columns + j) * n + threadIdx.x] = Epilogue ? value / (T(1) + value * value) : value;
    }
}

template <class T, int... Shape>
void launch(int shape, const T* a, const T* b, T* c, int n, std::integer_sequence<int, Shape...>) {
  void (*kernels[])(const T*, const T*, T*, int) = {
      tile<T, 2 + Shape / 2 % 4, 2 + Shape / 8, Shape % 2>...};
  auto kernel = kernels[shape];
  kernel<<<1, 64>>>(a, b, c, n);
}

using Shapes = std::make_integer_sequence<int, 40>;
extern "C" void f32(int id, float* a, float* b, float* c, int n) { launch(id, a, b, c, n, Shapes()); }
extern "C" void f64(int id, double* a, double* b, double* c, int n) { launch(id, a, b, c, n, Shapes()); }
"""

LIGHT = """\
#include <hip/hip_runtime.h>

static __global__ void fill(float* values, float value) { values[threadIdx.x] = value; }
extern "C" void bench_fill(float* values, int count, float value) { fill<<<1, count>>>(values, value); }
"""

API = """\
#include <string>

extern "C" const char* bench_version() {
  static const std::string version = "1." + std::to_string(0);
  return version.c_str();
}
"""

# Without HIP's headers a pass is so short that what hipwheel adds to each file shows.
BARE = """\
struct dim3 {{ unsigned x, y, z; }};
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, decltype(sizeof 0), struct ihipStream_t*);
static __attribute__((global)) void scale(float* values) {{ *values *= {number}; }}
void* kernel_{number} = (void*)scale;
"""


# Stands in for HIP's headers, which clang 23 cannot read.
PRELUDE = """\
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __syncthreads() __builtin_amdgcn_s_barrier()
#define threadIdx Index{__builtin_amdgcn_workitem_id_x(), __builtin_amdgcn_workitem_id_y()}
#define blockIdx Index{__builtin_amdgcn_workgroup_id_x(), __builtin_amdgcn_workgroup_id_y()}
struct Index { unsigned x, y; };
struct dim3 { unsigned x, y = 1, z = 1; dim3(unsigned x) : x(x) {} };
using Size = decltype(sizeof 0);
extern "C" int __hipPushCallConfiguration(dim3, dim3, Size = 0, struct ihipStream_t* = nullptr);
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, Size, struct ihipStream_t*);
"""


def headless(source: str) -> str:
    return source.replace("#include <hip/hip_runtime.h>\n", PRELUDE)


def write(folder: Path, sources: dict[str, str], extra: str = "") -> Path:
    folder.mkdir(parents=True)
    (folder / "CMakeLists.txt").write_text(CMAKE.format(sources=" ".join(sources), extra=extra))
    for name, text in sources.items():
        (folder / name).write_text(text)
    return folder


def dominant(folder: Path, headers: bool = True) -> Path:
    sources = {"api.cpp": API, "fill.hip": LIGHT, "tiles.hip": HEAVY}
    return write(folder, {name: text if headers else headless(text) for name, text in sources.items()})


def heavy(folder: Path, headers: bool) -> Path:
    text = HEAVY.replace("<int, 40>", "<int, 64>")
    return write(folder, {"tiles.hip": text if headers else headless(text)})


def small(folder: Path, count: int) -> Path:
    return write(folder, {f"fill_{n}.hip": LIGHT.replace("bench_fill", f"fill_{n}") for n in range(count)})


def many(folder: Path, count: int) -> Path:
    sources = {f"kernel_{number}.hip": BARE.format(number=number) for number in range(count)}
    return write(folder, sources, "target_compile_options(bench_rocm PRIVATE -nogpuinc)")
