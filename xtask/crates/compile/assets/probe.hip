// This file shows whether a compiler gives the same bytes in two halves, and the same code for two GPUs. It declares
// what it needs, as HIP's headers take ten times as long to read as all of it.
#define DEVICE __attribute__((device))
#define KERNEL extern "C" __attribute__((global)) void
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, decltype(sizeof 0), struct ihipStream_t*);

#ifdef HAS_LIBRARIES
extern "C" DEVICE float __ocml_exp_f32(float);
extern "C" __attribute__((constant)) const int __oclc_ISA_version;
KERNEL linked(float* values) { *values = __ocml_exp_f32(*values) + (__oclc_ISA_version - ISA_VERSION); }
#endif

template <class T> static DEVICE __attribute__((noinline)) T called(T* values, int at) { return values[at] * at; }

KERNEL small(int* values) {
  asm volatile("s_nop 0");
  *values = called(values, 3);
}

#ifdef FOR_TWINS
// GPUs differ in how many registers they have, and in the faults that the compiler works around.
KERNEL crowded(float* values, unsigned long long* wide, _Float16* halves, double* doubles, int count) {
  static __attribute__((shared)) float tile[64];
  float stack[40];
  unsigned lane = __builtin_amdgcn_workitem_id_x() + __builtin_amdgcn_workgroup_id_x();
  for (int i = 0; i < count; ++i) stack[i] = __builtin_sqrtf(values[i]) / values[lane];
  tile[lane] = called(stack, lane);
  __builtin_amdgcn_s_barrier();
  asm volatile("" ::: "v100");
  wide[lane] = (unsigned long long)lane * (unsigned)count + wide[1];
  halves[lane] = halves[0] * halves[1] + halves[2];
  doubles[lane] = doubles[0] * doubles[1] + tile[count];
  __atomic_fetch_add(wide, __builtin_amdgcn_mov_dpp(count, 0x111, 15, 15, true), __ATOMIC_SEQ_CST);
}
#endif
