#pragma once

#include <cstdint>
#include <vector>

#include "runner/kernel.h"
#include "src/kernels/cuda/primitives/cudnn_descriptor.h"
#include "src/kernels/cuda/primitives/cudnn_handle.h"

namespace runner::cudnn {

/// An engine's global index, followed by a (type, value) pair for each of its knobs.
using EngineSetting = std::vector<std::int64_t>;

/// A convolution of dense, channels-last tensors as a cuDNN operation graph. Every function throws
/// Code::unsupported where cuDNN declines.
class ConvGraph {
 public:
  struct Suggestion {
    EngineSetting setting;
    bool compiles = false;  ///< Building its plan compiles a kernel at run time.
  };

  /// Without `epilogue`, the graph leaves out the case's bias, residual and activation.
  ConvGraph(const Case& problem, bool epilogue, cudnnHandle_t handle);

  /// The engines that keep to the case's arithmetic, in the order of cuDNN's heuristic.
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
