#pragma once

#include "src/kernels/cuda/primitives/launch.cuh"
#include "src/kernels/cuda/primitives/mma.cuh"

// What `KernelDef::marks_non_finite` promises.
namespace runner::cuda {

/// Watches pairs of f16 or bf16. Times zero, only an Inf or a NaN gives NaN, so that takes one FMA
/// for each pair.
template <class T>
class NonFiniteWatch {
 public:
  template <int count>
  __device__ void add(const Word (&pairs)[count]) {
#pragma unroll
    for (const Word& pair : pairs)
      sum_ = __hfma2(reinterpret_cast<const Pair&>(pair), Pair{}, sum_);
  }

  __device__ void report(std::uint32_t* mark) const {
    if (!__hbeq2(sum_, sum_)) *mark = 1;
  }

 private:
  using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
  Pair sum_{};
};

/// `mark` may be null.
template <class T, int count>
__device__ void mark_non_finite(const Word (&pairs)[count], std::uint32_t* mark) {
  if (mark == nullptr) return;
  NonFiniteWatch<T> watch;
  watch.add(pairs);
  watch.report(mark);
}

/// The same for any floating type.
template <class T, int N>
__device__ void mark_non_finite(const Pack<T, N>& pack, std::uint32_t* mark) {
  if (mark == nullptr) return;
  float sum = 0;
#pragma unroll
  for (int e = 0; e < N; ++e) sum += pack[e] * 0;
  if (isnan(sum)) *mark = 1;
}

/// Even a branch around the watch slows a busy epilogue down by a few percent. Such a kernel has a
/// second instance, `marking`, which this loads and launches only where there is a mark.
template <class Params>
void launch_marking(const Launcher<Params>& launcher, void (*marking)(Params), const Params& params,
                    const Arguments& arguments, Stream stream) {
  if (arguments.non_finite == nullptr) return launcher.launch(params, arguments.dependent, stream);
  Launcher<Params> own = launcher;
  own.kernel = marking;
  own.load();
  own.launch(params, arguments.dependent, stream);
}

}  // namespace runner::cuda
