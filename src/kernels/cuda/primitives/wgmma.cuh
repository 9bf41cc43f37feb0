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

/// The producer warpgroup gives up registers, and the block's two or three consumers take them.
template <int consumers = 2>
__device__ void use_producer_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(consumers == 2 ? 40 : 32));
}
template <int consumers = 2>
__device__ void use_consumer_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(consumers == 2 ? 232 : 160));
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

/// The same under a predicate, where a branch would also skip computing `m`.
__device__ inline void stmatrix_if(bool wanted, void* row, const uint4& m) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %5, 0;"
      "@p stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};}" ::"r"(
          shared_address(row)),
      "r"(m.x), "r"(m.y), "r"(m.z), "r"(m.w), "r"(wanted ? 1 : 0)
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

/// The descriptor of a tile whose rows run along K, in panels of 64 columns that lie `panel_bytes`
/// apart. Adding `wgmma_k_rows_step` advances it by the 16 rows of one wgmma.
__device__ inline std::uint64_t wgmma_panels_descriptor(unsigned tile, int panel_bytes) {
  return wgmma_descriptor(tile) + (static_cast<std::uint64_t>(panel_bytes / 16 - 1) << 16U);
}
inline constexpr int wgmma_k_rows_step = 2 * swizzle_bytes / 16;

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
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(acc[i])::"memory");
}
__device__ inline void fence_registers(uint4& a) {
  asm volatile("" : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w)::"memory");
}

// An asm statement takes only literals, so its lists of registers are built up by macros.
// clang-format off
#define RUNNER_NAMES_8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define RUNNER_NAMES_16 RUNNER_NAMES_8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define RUNNER_NAMES_24 RUNNER_NAMES_16 \
  ",%16,%17,%18,%19,%20,%21,%22,%23"
#define RUNNER_NAMES_32 RUNNER_NAMES_24 \
  ",%24,%25,%26,%27,%28,%29,%30,%31"
#define RUNNER_NAMES_40 RUNNER_NAMES_32 \
  ",%32,%33,%34,%35,%36,%37,%38,%39"
#define RUNNER_NAMES_48 RUNNER_NAMES_40 \
  ",%40,%41,%42,%43,%44,%45,%46,%47"
#define RUNNER_NAMES_64 RUNNER_NAMES_48 \
  ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define RUNNER_NAMES_80 RUNNER_NAMES_64 \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define RUNNER_NAMES_96 RUNNER_NAMES_80 \
  ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define RUNNER_NAMES_128 RUNNER_NAMES_96 \
  ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111," \
  "%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define RUNNER_FOUR(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define RUNNER_EIGHT(i) RUNNER_FOUR(i), RUNNER_FOUR((i) + 4)
#define RUNNER_SUMS_8 RUNNER_EIGHT(0)
#define RUNNER_SUMS_16 RUNNER_SUMS_8, RUNNER_EIGHT(8)
#define RUNNER_SUMS_24 RUNNER_SUMS_16, RUNNER_EIGHT(16)
#define RUNNER_SUMS_32 RUNNER_SUMS_24, RUNNER_EIGHT(24)
#define RUNNER_SUMS_40 RUNNER_SUMS_32, RUNNER_EIGHT(32)
#define RUNNER_SUMS_48 RUNNER_SUMS_40, RUNNER_EIGHT(40)
#define RUNNER_SUMS_64 RUNNER_SUMS_48, RUNNER_EIGHT(48), RUNNER_EIGHT(56)
#define RUNNER_SUMS_80 RUNNER_SUMS_64, RUNNER_EIGHT(64), RUNNER_EIGHT(72)
#define RUNNER_SUMS_96 RUNNER_SUMS_80, RUNNER_EIGHT(80), RUNNER_EIGHT(88)
#define RUNNER_SUMS_128 RUNNER_SUMS_96, RUNNER_EIGHT(96), RUNNER_EIGHT(104), \
  RUNNER_EIGHT(112), RUNNER_EIGHT(120)
// For each size: the columns, a thread's accumulators, and the names of the operands after those.
#define RUNNER_WGMMA_SIZES(X) \
  X(16, 8, "%8", "%9", "%10", "%11", "%12", "%13", "%14"); \
  X(32, 16, "%16", "%17", "%18", "%19", "%20", "%21", "%22"); \
  X(48, 24, "%24", "%25", "%26", "%27", "%28", "%29", "%30"); \
  X(64, 32, "%32", "%33", "%34", "%35", "%36", "%37", "%38"); \
  X(80, 40, "%40", "%41", "%42", "%43", "%44", "%45", "%46"); \
  X(96, 48, "%48", "%49", "%50", "%51", "%52", "%53", "%54"); \
  X(128, 64, "%64", "%65", "%66", "%67", "%68", "%69", "%70"); \
  X(160, 80, "%80", "%81", "%82", "%83", "%84", "%85", "%86"); \
  X(192, 96, "%96", "%97", "%98", "%99", "%100", "%101", "%102"); \
  X(256, 128, "%128", "%129", "%130", "%131", "%132", "%133", "%134")
#define RUNNER_WGMMA_OF(type, columns, sums, scale_d, operands, ...)                    \
  asm volatile("{.reg .pred p; setp.ne.b32 p, " scale_d ", 0;"                          \
               "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type    \
               " {" RUNNER_NAMES_##sums "}, " operands ";}"                             \
               : RUNNER_SUMS_##sums                                                     \
               : "r"(accumulate ? 1 : 0), "l"(b), "n"(transposed_b ? 1 : 0), __VA_ARGS__)
#define RUNNER_WGMMA(columns, sums, ...)                                                \
  if constexpr (count == (sums) && std::is_same_v<T, __half>)                           \
    RUNNER_WGMMA_OF("f16", columns, sums, __VA_ARGS__);                                 \
  else if constexpr (count == (sums)) RUNNER_WGMMA_OF("bf16", columns, sums, __VA_ARGS__)
#define RUNNER_WGMMA_FROM_SHARED(columns, sums, scale_d, b_name, flag, a_name, ...)     \
  RUNNER_WGMMA(columns, sums, scale_d, a_name "," b_name ", p, 1, 1, 0," flag, "l"(a))
#define RUNNER_WGMMA_FROM_REGISTERS(columns, sums, scale_d, b_name, flag, a0, a1, a2, a3) \
  RUNNER_WGMMA(columns, sums, scale_d,                                                  \
               "{" a0 "," a1 "," a2 "," a3 "}," b_name ", p, 1, 1," flag,               \
               "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w))
#define RUNNER_WGMMA_FP8(columns, sums, scale_d, b_name, a_name, ...)                   \
  if constexpr (count == (sums))                                                        \
    asm volatile("{.reg .pred p; setp.ne.b32 p, " scale_d ", 0;"                        \
                 "wgmma.mma_async.sync.aligned.m64n" #columns "k32.f32.e4m3.e4m3"       \
                 " {" RUNNER_NAMES_##sums "}, " a_name "," b_name ", p, 1, 1;}"         \
                 : RUNNER_SUMS_##sums : "r"(accumulate ? 1 : 0), "l"(b), "l"(a))
// clang-format on

/// Whether `wgmma` exists for so many accumulators.
template <int count>
concept WgmmaCount =
    count >= 8 && count <= 128 && count % (count < 48 ? 8 : 16) == 0 && count != 112;

/// Starts d[64, 2 * count] = a[64, 16] * transpose(b[2 * count, 16]), plus d if `accumulate`. Each
/// warp has 16 rows, and holds each 8 columns of them in the accumulator layout of `mma`. If
/// `transposed_b`, b is [16, 2 * count], as `wgmma_panels_descriptor` describes it.
template <class T, bool transposed_b = false, int count>
  requires WgmmaCount<count>
__device__ void wgmma(float (&d)[count], std::uint64_t a, std::uint64_t b, bool accumulate = true) {
  RUNNER_WGMMA_SIZES(RUNNER_WGMMA_FROM_SHARED);
}

/// The same for 32 columns of f8e4m3, which are as many bytes. Its sums keep about 14 bits.
template <int count>
  requires WgmmaCount<count>
__device__ void wgmma_fp8(float (&d)[count], std::uint64_t a, std::uint64_t b, bool accumulate) {
  RUNNER_WGMMA_SIZES(RUNNER_WGMMA_FP8);
}

/// `wgmma` with `a` in registers, as the fragments of `mma`.
template <class T, bool transposed_b = false, int count>
  requires WgmmaCount<count>
__device__ void wgmma(float (&d)[count], const uint4& a, std::uint64_t b, bool accumulate = true) {
  RUNNER_WGMMA_SIZES(RUNNER_WGMMA_FROM_REGISTERS);
}

}  // namespace runner::cuda
