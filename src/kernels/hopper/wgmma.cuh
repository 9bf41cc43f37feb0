#pragma once

#include "kernels/cuda/mma.cuh"

// The tensor-core instruction of a group of four warps, on operands in shared memory.
namespace runner::cuda::hopper {

inline constexpr int group_threads = 4 * warp_size;
inline constexpr int group_rows = 64;
/// A tile in shared memory has rows of 64 elements, in the copy engine's 128-byte swizzle.
inline constexpr int tile_depth = 64;
inline constexpr int row_bytes = 128;
inline constexpr int tile_alignment = 8 * row_bytes;

/// For a tile at this shared address. Adding 2 moves it 16 elements along the depth.
__device__ inline std::uint64_t describe_tile(unsigned address) {
  return (address >> 4U & 0x3FFFU) | std::uint64_t{1} << 16U |
         std::uint64_t{tile_alignment >> 4U} << 32U | std::uint64_t{1} << 62U;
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
               : "+l"(a), "+l"(b), "+r"(adds), RUNNER_SUMS_##sums)
#define RUNNER_WGMMA(columns, sums)                                                               \
  if constexpr (count == (sums) && std::is_same_v<T, __half>) RUNNER_WGMMA_OF("f16", columns, sums); \
  else if constexpr (count == (sums)) RUNNER_WGMMA_OF("bf16", columns, sums)
// clang-format on

/// Starts d[64, 2 * count] = a[64, 16] * b[2 * count, 16]', plus d if it `keeps` that. Warp w has
/// rows from 16 * w on, and sums 4j to 4j + 3 lie as in `mma`, at the columns from 8j on.
template <class T, int count>
__device__ void multiply(float (&d)[count], std::uint64_t a, std::uint64_t b, bool keeps) {
  int adds = keeps ? 1 : 0;
  RUNNER_WGMMA(32, 16);
  RUNNER_WGMMA(64, 32);
  RUNNER_WGMMA(128, 64);
  RUNNER_WGMMA(256, 128);
}

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int pending>
__device__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

/// Keeps the compiler from moving a use of the sums above the wait for them.
template <int count>
__device__ void settle(float (&d)[count]) {
#pragma unroll
  for (int i = 0; i < count; ++i) asm volatile("" : "+f"(d[i])::"memory");
}

}  // namespace runner::cuda::hopper
