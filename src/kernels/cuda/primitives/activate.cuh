#pragma once

#include "src/kernels/common/epilogue_activation.h"
#include "src/kernels/common/math_functions.h"
#include "src/kernels/cuda/primitives/mma.cuh"

// Applies an EpilogueActivation. Each function takes several values, so that a branch on the kind
// is paid once for all of them, and their instructions overlap. NaN stays NaN.
namespace runner::cuda {

template <int N, class Function>
__device__ void transform(float (&values)[N], const Function& function) {
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = function(values[i], values[i]);
}

template <int N>
__device__ void clamp_values(float (&values)[N], float low, float high) {
  transform(values, [&](float x, float) { return x < low ? low : x > high ? high : x; });
}

/// Calls `visit` with the function of an activation that is smooth.
template <class Visitor>
__device__ void with_smooth_function(EpilogueActivation::Kind kind, const Visitor& visit) {
  using Kind = EpilogueActivation::Kind;
  if (kind == Kind::silu) return visit(math::Silu{});
  if (kind == Kind::gelu) return visit(math::Gelu{});
  if (kind == Kind::gelu_tanh) return visit(math::GeluTanh{});
  visit(math::Hardswish{});
}

/// Applies the activation, but not the steps after it.
template <int N>
__device__ void apply_named_activation(const EpilogueActivation& activation, float (&values)[N]) {
  if (activation.is_smooth()) {
    with_smooth_function(activation.kind, [&](auto function) { transform(values, function); });
  } else if (activation.kind == EpilogueActivation::Kind::clamp) {
    clamp_values(values, activation.low, activation.high);
  }
}

template <int N>
__device__ void apply_steps(const ActivationSteps& program, float (&values)[N]) {
  using Kind = ActivationSteps::Kind;
  if (program.count == 0) return;
  float inputs[N];
#pragma unroll
  for (int i = 0; i < N; ++i) inputs[i] = values[i];
  const auto update = [&](const auto& function) {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = function(values[i], inputs[i]);
  };
#pragma unroll 1
  for (int i = 0; i < program.count; ++i) {
    const float a = program.steps[i].a;
    const float b = program.steps[i].b;
    switch (program.steps[i].kind) {
      case Kind::affine:
        update([&](float v, float) { return a * v + b; });
        break;
      case Kind::clamp:
        clamp_values(values, a, b);
        break;
      case Kind::square:
        update([](float v, float) { return v * v; });
        break;
      case Kind::times_input:
        update(math::Mul{});
        break;
      case Kind::plus_input:
        update(math::Add{});
        break;
      case Kind::input_above:
        update([&](float v, float x) { return x > a ? x : v; });
        break;
      case Kind::sigmoid:
        update(math::Sigmoid{});
        break;
      case Kind::tanh:
        update(math::Tanh{});
        break;
      case Kind::exp:
        update([](float v, float) { return expf(v); });
        break;
      case Kind::expm1:
        update([](float v, float) { return expm1f(v); });
        break;
      case Kind::log1p:
        update([](float v, float) { return log1pf(v); });
        break;
    }
  }
}

/// These two are not inlined, since an epilogue would hold many copies. The first takes the kind
/// by value, since reading a kernel's parameters through a pointer is slow.
template <int N>
__device__ __noinline__ Pack<float, N> after_smooth_function(EpilogueActivation::Kind kind,
                                                             Pack<float, N> pack) {
  with_smooth_function(kind, [&](auto function) { transform(pack.values, function); });
  return pack;
}

template <int N>
__device__ __noinline__ Pack<float, N> after_steps(const ActivationSteps& program,
                                                   Pack<float, N> pack) {
  apply_steps(program, pack.values);
  return pack;
}

/// Applies the activation and its steps. The activation must lie in the kernel's parameters.
template <int N>
__device__ void activate(const EpilogueActivation& activation, float (&values)[N]) {
  if (activation.kind == EpilogueActivation::Kind::clamp)
    clamp_values(values, activation.low, activation.high);
  if (activation.only_clamps()) return;
  Pack<float, N> pack;
#pragma unroll
  for (int i = 0; i < N; ++i) pack.values[i] = values[i];
  if (activation.is_smooth()) pack = after_smooth_function(activation.kind, pack);
  if (activation.then.count > 0) pack = after_steps(activation.then, pack);
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = pack.values[i];
}

__device__ inline float activated(const EpilogueActivation& activation, float x) {
  float values[1]{x};
  activate(activation, values);
  return values[0];
}

/// Applies the activation and its steps to N values, and rounds them.
template <class T, int N>
__device__ Pack<T, N> activated_pack(const EpilogueActivation& activation, float (&values)[N]) {
  activate(activation, values);
  Pack<T, N> pack;
#pragma unroll
  for (int e = 0; e < N; ++e) pack.set(e, values[e]);
  return pack;
}

/// Rounds two values to T and then clamps them as a pair, which gives the same as clamping first.
/// It only rounds if the activation does more than clamp.
template <class T>
class PairClamp {
 public:
  __device__ explicit PairClamp(const EpilogueActivation& activation)
      : low_(both(activation.only_clamps() ? activation.low : -INFINITY)),
        high_(both(activation.only_clamps() ? activation.high : INFINITY)) {}

  __device__ Word operator()(float first, float second) const {
    const Pair result = __hmin2_nan(__hmax2_nan(rounded(first, second), low_), high_);
    return *reinterpret_cast<const Word*>(&result);
  }

 private:
  using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;

  static __device__ Pair rounded(float first, float second) {
    const Word word = pack_pair<T>(first, second);
    return *reinterpret_cast<const Pair*>(&word);
  }
  static __device__ Pair both(float value) { return rounded(value, value); }

  Pair low_, high_;
};

}  // namespace runner::cuda
