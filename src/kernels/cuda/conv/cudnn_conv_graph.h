#pragma once

#include <cstdint>
#include <vector>

#include "runner/kernel.h"
#include "src/kernels/cuda/primitives/cudnn_descriptor.h"
#include "src/kernels/cuda/primitives/cudnn_handle.h"

namespace runner::cudnn {

/// An engine's number, and then each of its knobs and that knob's value.
using EngineSetting = std::vector<std::int64_t>;

/// A convolution of dense, channels-last tensors as one of cuDNN's graphs. Every function throws
/// Code::unsupported where cuDNN declines.
class ConvGraph {
 public:
  struct Suggestion {
    EngineSetting setting;
    bool compiles = false;  ///< Its plan takes a run of the compiler.
  };

  /// Without `epilogue`, the graph leaves out the case's bias, residual and activation.
  ConvGraph(const Case& problem, bool epilogue, cudnnHandle_t handle);

  /// The engines that keep to the case's arithmetic, the likeliest to be fastest first.
  [[nodiscard]] std::vector<Suggestion> suggestions(cudnnBackendHeurMode_t mode) const;
  [[nodiscard]] Descriptor plan(const EngineSetting& setting) const;

  static void launch(const Descriptor& plan, bool epilogue, const Arguments& arguments,
                     cudnnHandle_t handle);

 private:
  const Case* problem_;
  cudnnHandle_t handle_;
  Descriptor graph_;
};

}  // namespace runner::cudnn
