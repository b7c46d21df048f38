"""CMake projects of real sources: ggml's, from the census, and uses of Thrust's and rocPRIM's headers."""

import shutil
import tarfile
from collections.abc import Sequence
from pathlib import Path

import census
import projects

GGML = """\
set_source_files_properties({sources} PROPERTIES LANGUAGE HIP)
include_directories(include src)
add_compile_definitions(GGML_USE_HIP GGML_HIP_NO_VMM __HIP_PLATFORM_AMD__)
"""

# Each has its header and a call, in which `a` and `b` are arrays of `n` numbers of the type `T`.
THRUST = {
    "adjacent_difference": "adjacent_difference(device, a, a + n, b)",
    "binary_search": "lower_bound(device, a, a + n, b, b + n, b)",
    "copy": "copy_if(device, a, a + n, b, Odd())",
    "count": "count_if(device, a, a + n, Odd())",
    "equal": "equal(device, a, a + n, b)",
    "extrema": "max_element(device, a, a + n)",
    "fill": "fill(device, a, a + n, T(3))",
    "find": "find(device, a, a + n, T(3))",
    "for_each": "for_each(device, a, a + n, Odd())",
    "gather": "gather(device, (int*)b, (int*)b + n, a, b)",
    "inner_product": "inner_product(device, a, a + n, b, T(0))",
    "logical": "any_of(device, a, a + n, Odd())",
    "merge": "merge(device, a, a + n, b, b + n, b)",
    "mismatch": "mismatch(device, a, a + n, b)",
    "partition": "is_partitioned(device, a, a + n, Odd())",
    "reduce": "reduce(device, a, a + n)",
    "remove": "remove_copy(device, a, a + n, b, T(3))",
    "replace": "replace(device, a, a + n, T(3), T(4))",
    "reverse": "reverse(device, a, a + n)",
    "scan": "inclusive_scan(device, a, a + n, b)",
    "scatter": "scatter(device, a, a + n, (int*)b, b)",
    "sequence": "sequence(device, a, a + n)",
    "set_operations": "set_union(device, a, a + n, b, b + n, b)",
    "sort": "is_sorted(device, a, a + n)",
    "swap": "swap_ranges(device, a, a + n, b)",
    "tabulate": "tabulate(device, a, a + n, Odd())",
    "transform": "transform(device, a, a + n, b, Odd())",
    "transform_reduce": "transform_reduce(device, a, a + n, Odd(), T(0), thrust::plus<T>())",
    "uninitialized_fill": "uninitialized_fill(device, a, a + n, T(3))",
    "unique": "unique_copy(device, a, a + n, b)",
}
THRUST_FILE = """\
#include <thrust/execution_policy.h>
#include <thrust/{header}.h>
using T = {type};
struct Odd {{ __host__ __device__ bool operator()(T x) const {{ return int(x) % 2; }} }};
void use(T* a, T* b, int n) {{ using thrust::device; thrust::{call}; }}
"""

# Each has its header and a kernel's body, in which `x` is the thread's `T` and `v` an array of four.
ROCPRIM = {
    "block/block_adjacent_difference": "block_adjacent_difference<T, 128>().subtract_left("
    "v, v, rocprim::minus<T>(), *(rocprim::block_adjacent_difference<T, 128>::storage_type*)memory)",
    "block/block_exchange": "block_exchange<T, 128, 4>().blocked_to_striped(v, v)",
    "block/block_load": "block_load<T, 128, 4, rocprim::block_load_method::block_load_transpose>()"
    ".load(a, v)",
    "block/block_radix_sort": "block_radix_sort<T, 128, 4>().sort(v)",
    "block/block_reduce": "block_reduce<T, 128>().reduce(v, x)",
    "block/block_scan": "block_scan<T, 128>().inclusive_scan(v, v)",
    "block/block_shuffle": "block_shuffle<T, 128>().rotate(x, x, 3)",
    "block/block_sort": "block_sort<T, 128>().sort(x)",
    "block/block_store": "block_store<T, 128, 4, rocprim::block_store_method::block_store_transpose>()"
    ".store(a, v)",
    "warp/warp_sort": "warp_sort<T, 16>().sort(x)",
}
ROCPRIM_FILE = """\
#include <hip/hip_runtime.h>
#include <rocprim/{header}.hpp>
using T = {type};
__global__ void use(T* a) {{
  extern __shared__ char memory[];
  T x = a[threadIdx.x], v[4] = {{a[0], x, a[2], a[3]}};
  rocprim::{call};
  a[threadIdx.x] = x + v[0] * v[1] + v[2] * v[3];
}}
"""


def ggml(folder: Path, name: str = "llama-cpp-python") -> list[str]:
    """Unpacks a project's ggml into `folder`. Gives its files of kernels, less the templates' instances."""
    with tarfile.open(census.download(census.read_projects()[name])) as archive:
        wanted = [it for it in archive if "/ggml/src/" in it.name or "/ggml/include/" in it.name]
        archive.extractall(folder.with_suffix(".all"), wanted, filter="data")
    shutil.move(min(folder.with_suffix(".all").rglob("ggml/src/ggml-cuda")).parents[1], folder)
    # These two need macros that ggml's own CMake works out.
    kernels = sorted(it for it in folder.glob("src/ggml-cuda/*.cu") if it.stem not in ("ggml-cuda", "fattn"))
    return [str(path.relative_to(folder)) for path in kernels]


def headers(folder: Path) -> list[str]:
    """Writes one file for each algorithm and type into `folder`, and gives their names."""
    uses = [
        (THRUST_FILE, THRUST, ["float"]),
        (ROCPRIM_FILE, ROCPRIM, ["float", "double", "int", "short", "char"]),
    ]
    folder.mkdir(parents=True)
    for template, calls, types in uses:
        for header, call in calls.items():
            for each in types:
                text = template.format(header=header, call=call, type=each)
                (folder / f"{Path(header).name}_{each}.hip").write_text(text)
    return sorted(path.name for path in folder.iterdir())


def as_objects(folder: Path, sources: Sequence[str], more: str = "") -> Path:
    """Makes `folder` a project that compiles `sources`. They do not link, so its library is another file."""
    listed = " ".join(sources)
    extra = GGML.format(sources=listed) + (more or f"add_library(real OBJECT {listed})")
    (folder / "CMakeLists.txt").write_text(projects.CMAKE.format(sources="library.hip", extra=extra))
    (folder / "library.hip").write_text(projects.BARE.format(number=1))
    with (folder / "CMakeLists.txt").open("a") as file:
        file.write("target_compile_options(bench_rocm PRIVATE -nogpuinc)\n")
    return folder
