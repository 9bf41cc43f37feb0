#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "models/quantized/quantized_checkpoint.h"
#include "models/shard.h"
#include "runner/context.h"
#include "runner/graph.h"
#include "runner/io.h"
#include "runner/quantize.h"

namespace runner::models {

/// Contiguous, and in this type, which the weight called `name` must fit.
Tensor converted(const Tensor& tensor, DType dtype, std::string_view name);
/// A finished tensor on the context's device, with the elements of one contiguous piece after
/// another.
Tensor joined(const Context& context, const std::vector<Tensor>& pieces, const TensorDesc& desc);

/// The weights of a linear layer, a norm or an embedding.
struct Module {
  std::string name;  ///< Its constants are this with ".weight" and ".bias".
  Tensor weight;
  std::optional<Tensor> bias;
  std::optional<QuantizedWeight> quantized{};  ///< In the weight's place, for a linear layer.

  Value declare_weight(Graph& graph) const { return graph.constant(name + ".weight", weight); }
  /// Adds the node op(input, weight, bias).
  Value apply(Graph& graph, const Op& op, const Value& input, const std::string& node) const;
};

/// Checks a source's tensors and brings them to the device, in the model's dtype.
class WeightLoader {
 public:
  /// A module of the checkpoint, and the size of its weight's first axis.
  struct Part {
    std::string name;
    std::int64_t rows = 0;
    std::optional<Share> own{};  ///< The rows to read, if not all.
  };

  /// With `quantized`, a matrix stays quantised if it is so there, and is for a linear layer.
  WeightLoader(const Context& context, const WeightSource& source, DType dtype,
               QuantizedCheckpoint* quantized = nullptr);

  [[nodiscard]] Module norm(const std::string& name, std::int64_t size, bool bias) const;
  [[nodiscard]] Module matrix(const std::string& name, std::int64_t rows, std::int64_t columns,
                              bool bias = false) const;
  /// Only these columns of a matrix. Its bias is whole.
  [[nodiscard]] Module columns_of(const Part& part, std::int64_t columns, Share own,
                                  bool bias = false) const;
  /// A linear layer with its weight in this format, unless that is quantised already. Its original
  /// is not kept.
  [[nodiscard]] Module quantized(Module linear, Quantization format) const;
  /// Several linear layers on one input as a single layer, with their rows one after another.
  [[nodiscard]] Module joined(const std::string& name, const std::vector<Part>& parts,
                              std::int64_t columns, bool bias) const;
  /// Any tensor of the checkpoint, by its whole name.
  [[nodiscard]] Tensor tensor(const std::string& name, const Shape& shape) const;

 private:
  /// A module without its bias.
  [[nodiscard]] Module weight_of(const std::string& name, const std::vector<Part>& parts,
                                 std::int64_t columns, std::optional<Share> own_columns = {}) const;
  /// As the source has it, and not yet read.
  [[nodiscard]] Tensor fetch(const std::string& name, const Shape& shape) const;
  [[nodiscard]] Tensor load(const std::vector<Part>& parts, const std::string& suffix,
                            std::optional<std::int64_t> columns,
                            std::optional<Share> own_columns = {}) const;

  const Context& context_;
  const WeightSource& source_;
  DType dtype_;
  QuantizedCheckpoint* quantized_;
};

}  // namespace runner::models
