#pragma once

#include "src/kernels/cuda/primitives/mma.cuh"
#include "src/kernels/cuda/primitives/ptx.cuh"

// wgmma, the asynchronous warpgroup MMA of sm_90, and helpers for warp specialisation. They need
// code that is compiled as sm_90a.
namespace runner::cuda {

inline constexpr int warpgroup_threads = 4 * warp_size;
inline constexpr int wgmma_rows = 64;
/// The 128-byte swizzle repeats every eight rows. Tiles in shared memory are aligned to that size.
inline constexpr int swizzle_bytes = 1024;

/// The warp's index in its block. The shuffle tells the compiler that it is warp-uniform, so what
/// follows from it stays in the uniform registers, which wgmma and TMA read.
__device__ inline int uniform_warp() {
  return __shfl_sync(all_lanes, static_cast<int>(threadIdx.x) / warp_size, 0);
}

/// True in exactly one lane of the warp.
__device__ inline bool elect_one() {
  int elected = 0;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

/// bar.sync and bar.arrive on a named barrier. Barrier 0 belongs to __syncthreads.
__device__ inline void named_barrier_sync(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
__device__ inline void named_barrier_arrive(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// In a block of three warpgroups, the producer gives up registers and the two consumers take them.
__device__ inline void use_producer_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
}
__device__ inline void use_consumer_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
}

/// Orders this thread's writes to shared memory before later accesses by TMA or wgmma.
__device__ inline void fence_proxy_async() { ptx::fence_proxy_async(ptx::space_shared); }

/// Stores four 8 x 8 matrices to shared memory, as the reverse of `ldmatrix`.
__device__ inline void stmatrix(void* row, const uint4& m) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(shared_address(row)),
      "r"(m.x), "r"(m.y), "r"(m.z), "r"(m.w)
      : "memory");
}

/// The matrix descriptor of a K-major, 128-byte-swizzled tile. Adding 1 advances it by 16 bytes.
__device__ inline std::uint64_t wgmma_descriptor(unsigned tile) {
  constexpr std::uint64_t layout =
      1ULL << 62U | std::uint64_t{swizzle_bytes / 16} << 32U | 1U << 16U;
  return layout | (tile & 0x3ffffU) / 16;
}

__device__ inline std::uint64_t wgmma_descriptor(const void* tile) {
  return wgmma_descriptor(shared_address(tile));
}

__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int pending>
__device__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

/// Keeps the compiler from moving accesses to accumulators across a wgmma fence or wait.
template <int N>
__device__ void fence_registers(float (&acc)[N]) {
#pragma unroll
  for (float& value : acc) asm volatile("" : "+f"(value)::"memory");
}

// An asm statement takes only literals, so its lists of registers are built up by macros.
// clang-format off
#define RUNNER_NAMES_16 "%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18"
#define RUNNER_NAMES_32 RUNNER_NAMES_16 "," \
  "%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34"
#define RUNNER_NAMES_64 RUNNER_NAMES_32 "," \
  "%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56," \
  "%57,%58,%59,%60,%61,%62,%63,%64,%65,%66"
#define RUNNER_NAMES_96 RUNNER_NAMES_64 "," \
  "%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,%86,%87,%88," \
  "%89,%90,%91,%92,%93,%94,%95,%96,%97,%98"
#define RUNNER_NAMES_128 RUNNER_NAMES_96 "," \
  "%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114,%115," \
  "%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127,%128,%129,%130"
#define RUNNER_FOUR(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define RUNNER_FROM(i) RUNNER_FOUR(i), RUNNER_FOUR((i) + 4), RUNNER_FOUR((i) + 8), RUNNER_FOUR((i) + 12)
#define RUNNER_SUMS_16 RUNNER_FROM(0)
#define RUNNER_SUMS_32 RUNNER_SUMS_16, RUNNER_FROM(16)
#define RUNNER_SUMS_64 RUNNER_SUMS_32, RUNNER_FROM(32), RUNNER_FROM(48)
#define RUNNER_SUMS_96 RUNNER_SUMS_64, RUNNER_FROM(64), RUNNER_FROM(80)
#define RUNNER_SUMS_128 RUNNER_SUMS_96, RUNNER_FROM(96), RUNNER_FROM(112)
#define RUNNER_WGMMA_OF(type, columns, sums)                                                      \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0;"                                             \
               "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type              \
               " {" RUNNER_NAMES_##sums "}, %0, %1, p, 1, 1, 0, 0;}"                              \
               : "+l"(a), "+l"(b), "+r"(scale_d), RUNNER_SUMS_##sums)
#define RUNNER_WGMMA(columns, sums)                                                               \
  if constexpr (count == (sums) && std::is_same_v<T, __half>) RUNNER_WGMMA_OF("f16", columns, sums); \
  else if constexpr (count == (sums)) RUNNER_WGMMA_OF("bf16", columns, sums)
// clang-format on

/// Starts d[64, 2 * count] = a[64, 16] * transpose(b[2 * count, 16]), plus d if `accumulate`. Each
/// warp has 16 rows, and holds each 8 columns of them in the accumulator layout of `mma`.
template <class T, int count>
__device__ void wgmma(float (&d)[count], std::uint64_t a, std::uint64_t b, bool accumulate = true) {
  int scale_d = accumulate ? 1 : 0;
  RUNNER_WGMMA(32, 16);
  RUNNER_WGMMA(64, 32);
  RUNNER_WGMMA(128, 64);
  RUNNER_WGMMA(256, 128);
}

}  // namespace runner::cuda
