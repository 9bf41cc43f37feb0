#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runner/io.h"
#include "runner/models/exported.h"
#include "runner/models/family.h"
#include "runner/models/llama.h"
#include "runner/ops_runner.h"
#include "tools/commands.h"

namespace runner::tools {

/// Whether a command looks at the weights' values. If not, missing ones are zeros.
enum class WeightUse : std::uint8_t { values, shapes };

struct Loaded {
  Graph graph;
  OpsRunner runner;
};

/// MODEL with its --weights and --inputs.
class Model {
 public:
  Model(const Flags& flags, WeightUse use);

  [[nodiscard]] const Flags& flags() const { return flags_; }
  [[nodiscard]] bool is_folder() const { return family_.has_value(); }
  [[nodiscard]] bool is_exported() const { return family_ == models::Family::exported; }
  /// Whether it is a graph file, whose weights lie elsewhere.
  [[nodiscard]] bool is_graph_file() const;
  /// The tensors of --inputs, on the CPU.
  [[nodiscard]] const TensorMap& given() const { return given_; }

  [[nodiscard]] bool is_quantised() const { return quantization_ != Quantization::none; }
  /// After `load` under --keep: the weights as it was given them.
  [[nodiscard]] const TensorMap& kept() const { return kept_; }

  /// This, `llama` and `exported` show their progress on a terminal.
  Loaded load(const Context& context);
  /// After `load` under --check: the same graph and weights, in f32. A quantised one keeps its
  /// type, on which the rounding of its weights depends.
  Graph reference_graph(const Context& context) {
    return build(context, quantization_ == Quantization::none ? DType::f32 : dtype_);
  }
  models::Llama llama(const Context& context);
  models::Exported exported(const Context& context);

 private:
  models::Exported load_exported(const Context& context, std::optional<DType> dtype);
  Graph build(const Context& context, std::optional<DType> dtype);
  models::Llama load_llama(const Context& context, std::optional<DType> dtype);
  [[nodiscard]] bool reads_checkpoint() const;
  WeightSource weights(const Context& context);
  [[nodiscard]] Tensor find_weight(const Context& context, const std::string& name,
                                   const TensorDesc& desc) const;

  const Flags& flags_;
  WeightUse use_;
  std::optional<DType> dtype_;
  Quantization quantization_ = Quantization::none;
  std::optional<models::Family> family_;
  std::vector<SafetensorsFile> files_;
  TensorMap given_;
  TensorMap kept_;  ///< For the reference, and for --keep.
};

/// Whether MODEL is an ONNX file, by its extension in any case.
bool is_onnx_file(const std::filesystem::path& path);

/// A contiguous copy on the context's device, which shares no memory with `tensor`.
Tensor clone(const Context& context, const Tensor& tensor, DType dtype);

}  // namespace runner::tools
