#pragma once

#include "src/kernels/common/image_math.h"
#include "src/kernels/cuda/primitives/launch.cuh"
#include "src/kernels/kernel_defs.h"

// What pooling, interpolation and padding share. Where the channels are innermost, a thread takes a
// vector.
namespace runner::cuda {

inline constexpr int image_threads = 256;

template <class Math>
struct ImageParams {
  Math op;
  Image items{};  ///< The output's sizes, with the channels counted in vectors.
  int lanes = 1;  ///< How many lanes cooperate on one pooling window.
  const void* input = nullptr;
  void* output = nullptr;

  void bind(const Arguments& arguments) {
    input = arguments.inputs[0];
    output = arguments.outputs[0];
  }
};

/// `pick(T{}, std::integral_constant<int, N>{})` gives the kernel.
template <class Math, class Pick>
Launcher<ImageParams<Math>> image_launcher(const Case& problem, const Pick& pick) {
  Launcher<ImageParams<Math>> launcher{.threads = image_threads, .params = {Math(problem)}};
  const Math& op = launcher.params.op;
  Image& items = launcher.params.items = op.output;
  launcher.kernel = with_float_type(problem.inputs[0].dtype, [&]<class T>(T type) {
    constexpr int width = vector_width<T>;
    if (problem.inputs[0].alignment < vector_bytes || !op.input.has_vectors_of(width) ||
        !op.output.has_vectors_of(width)) {
      return pick(type, std::integral_constant<int, 1>{});
    }
    items.channels /= width;
    return pick(type, std::integral_constant<int, width>{});
  });
  launcher.blocks = blocks_for(items.count(), image_threads);
  return launcher;
}

}  // namespace runner::cuda
