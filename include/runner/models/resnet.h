#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runner/context.h"
#include "runner/export.h"
#include "runner/graph.h"
#include "runner/io.h"

namespace runner::models {

/// The fields are named as in Hugging Face's config.json. The defaults are those of ResNet-50.
struct ResNetConfig {
  DType dtype = DType::f32;  ///< Of the weights and the activations. The norms' terms stay in f32.
  std::int64_t num_channels = 3;
  std::int64_t embedding_size = 64;
  std::vector<std::int64_t> hidden_sizes{256, 512, 1024, 2048};
  std::vector<std::int64_t> depths{3, 4, 6, 3};
  std::string layer_type = "bottleneck";  ///< Or "basic".
  std::string hidden_act = "relu";        ///< Or "relu6", "silu", "swish", "gelu".
  bool downsample_in_first_stage = false;
  bool downsample_in_bottleneck = false;
  std::int64_t num_labels = 1000;
};

/// Reads config.json. Refuses, by name, any option that changes the outputs and is not supported.
RUNNER_API ResNetConfig read_resnet_config(const std::filesystem::path& folder);

/// The weights of a ResNet classifier on a context's device, and a graph over them. Copies and
/// graphs share the weights.
class RUNNER_API ResNet {
 public:
  /// From a Hugging Face folder, in the config's dtype unless another is given.
  ResNet(const Context& context, const std::filesystem::path& folder,
         std::optional<DType> dtype = {});
  /// `weights` is asked once for each tensor, by its name in Hugging Face's
  /// ResNetForImageClassification, and may answer in f32, f16 or bf16. The model keeps a copy.
  ResNet(const Context& context, const ResNetConfig& config, const WeightSource& weights);

  [[nodiscard]] const Context& context() const;
  [[nodiscard]] const ResNetConfig& config() const;

  /// `pixel_values` [batch, num_channels, height, width] to `logits` [batch, num_labels].
  [[nodiscard]] Graph graph() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace runner::models
