#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runner/context.h"
#include "runner/export.h"
#include "runner/graph.h"
#include "runner/io.h"
#include "runner/quantize.h"
#include "runner/step_model.h"

namespace runner::models {

/// A tensor of a checkpoint. One that is quantised stands for its parts, and counts as bf16.
struct CheckpointTensor {
  std::string name;
  DType dtype{};
  Shape shape;
  bool is_transposed = false;  ///< Whether transformers swaps its last two axes as it dequantises.
};

/// What an export can refer to. It reads no weights.
RUNNER_API std::vector<CheckpointTensor> checkpoint_tensors(const std::filesystem::path& folder);

/// A folder that `opsrunner export` has made of a transformers model. It refers to the files of
/// that model's checkpoint, which must not change while this or its graphs live.
class RUNNER_API Exported {
 public:
  /// In the export's dtype unless another is given. `weights` is asked instead of the checkpoint,
  /// by the names of the model's parameters.
  Exported(Context context, const std::filesystem::path& folder, std::optional<DType> dtype = {},
           Quantization quantization = Quantization::none, const WeightSource& weights = {});

  /// The folder of the checkpoint, which also has the tokenizer.
  [[nodiscard]] static std::filesystem::path checkpoint_of(const std::filesystem::path& folder);

  /// Without a cache: `input_ids` i64 [batch, tokens], and then any input of an encoder, to
  /// `logits` [batch, tokens, vocab_size].
  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] StepModel step_model() const;

 private:
  Context context_;
  std::filesystem::path folder_;
  Graph graph_;
};

}  // namespace runner::models
