#pragma once

namespace runner {

#ifdef __CUDACC__
/// One instruction, right to two units in the last place. What is below 2^-126 gives 0.
__device__ inline float power_of_two(float x) {
  float result = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}
#endif

}  // namespace runner
