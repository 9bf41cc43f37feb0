#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "runner/context.h"
#include "runner/export.h"
#include "runner/graph.h"
#include "runner/io.h"
#include "runner/quantize.h"

namespace runner::models {

/// The fields are named as in Hugging Face's config.json. The defaults are those of BERT base.
struct BertConfig {
  DType dtype = DType::f32;  ///< Of the weights and the activations.
  std::int64_t vocab_size = 30522;
  std::int64_t hidden_size = 768;
  std::int64_t intermediate_size = 3072;
  std::int64_t num_hidden_layers = 12;
  std::int64_t num_attention_heads = 12;
  std::int64_t max_position_embeddings = 512;
  std::int64_t type_vocab_size = 2;
  double layer_norm_eps = 1e-12;
  std::string hidden_act = "gelu";                 ///< Or "gelu_new", "gelu_pytorch_tanh", "relu".
  Quantization quantization = Quantization::none;  ///< What the linear layers are converted to.
};

/// Reads config.json. Refuses, by name, any option that changes the outputs and is not supported.
RUNNER_API BertConfig read_bert_config(const std::filesystem::path& folder);

/// Each adds the input of its name, i64 [batch, tokens].
struct BertGraphOptions {
  bool attention_mask = false;  ///< Padded on the right. Without it, every token is real.
  bool token_type_ids = false;  ///< Without it, every token has type 0.
};

/// The weights of a BERT encoder on a context's device, and graphs over them. Copies and graphs
/// share the weights.
class RUNNER_API Bert {
 public:
  /// From a Hugging Face folder, in the config's dtype unless another is given. A pooler or a
  /// task's head is not loaded.
  Bert(const Context& context, const std::filesystem::path& folder, std::optional<DType> dtype = {},
       Quantization quantization = Quantization::none);
  /// `weights` is asked once for each tensor, by its name in Hugging Face's BertModel, and may
  /// answer in f32, f16 or bf16. The model keeps a copy.
  Bert(const Context& context, const BertConfig& config, const WeightSource& weights);

  [[nodiscard]] const Context& context() const;
  [[nodiscard]] const BertConfig& config() const;

  /// `input_ids` i64 [batch, tokens] to `last_hidden_state` [batch, tokens, hidden_size].
  [[nodiscard]] Graph graph(const BertGraphOptions& options = {}) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace runner::models
