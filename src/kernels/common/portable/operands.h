#pragma once

#include <array>
#include <cstdint>

#include "runner/kernel.h"
#include "src/base/elements.h"
#ifdef __CUDACC__
#include "src/kernels/cuda/primitives/any_dtype.cuh"
#endif

// A portable algorithm is written once, as the work of one thread, and runs on both backends. It
// takes its types at run time, so it suits ops that are bound by memory or are seldom large.
namespace runner::portable {

using std::int64_t;

/// An accumulator as what `store` takes.
RUNNER_HOST_DEVICE inline int64_t narrowed(int64_t total) { return total; }
RUNNER_HOST_DEVICE inline float narrowed(double total) {
#ifdef __CUDA_ARCH__
  return static_cast<float>(total);
#else
  return narrow_to_float(total);
#endif
}

struct AnyTensor {
  const void* data = nullptr;
  DType dtype{};

  RUNNER_HOST_DEVICE explicit operator bool() const { return data != nullptr; }

  /// `Number` is float or int64_t.
  template <class Number = float>
  [[nodiscard]] RUNNER_HOST_DEVICE Number load(int64_t offset) const {
#ifdef __CUDA_ARCH__
    return cuda::load_any<Number>(data, dtype, offset);
#else
    return load_element<Number>(data, dtype, offset);
#endif
  }
};

struct AnyOutput {
  void* data = nullptr;
  DType dtype{};

  template <class Number>
  RUNNER_HOST_DEVICE void store(int64_t offset, Number value) const {
#ifdef __CUDA_ARCH__
    cuda::store_any(data, dtype, offset, value);
#else
    store_element(data, dtype, offset, value);
#endif
  }
};

struct Operands {
  Operands() = default;
  explicit Operands(const Arguments& arguments)
      : scratch(arguments.scratch), fault(arguments.fault) {
    for (std::size_t i = 0; i < arguments.inputs.size(); ++i)
      inputs.at(i) = {arguments.inputs[i], arguments.problem.inputs[i].dtype};
    for (std::size_t i = 0; i < arguments.outputs.size(); ++i)
      outputs.at(i) = {arguments.outputs[i], arguments.problem.outputs[i].dtype};
  }

  std::array<AnyTensor, 7> inputs{};
  std::array<AnyOutput, 3> outputs{};
  void* scratch = nullptr;
  FaultSink fault{};
};

/// An algorithm derives from this, is made from a Case, and has
/// `operator()(const Operands&, int pass, int64_t thread)`.
struct Algorithm {
  /// The threads of each pass. A pass starts once the one before it has ended.
  std::array<int64_t, 4> threads{};
  std::size_t scratch_bytes = 0;
  /// Its threads write the same places or report faults, so the CPU runs them one after the other.
  bool shares = false;
};

}  // namespace runner::portable
