#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runner/context.h"
#include "runner/export.h"
#include "runner/graph.h"
#include "runner/tensor.h"

// Tensor files and graph files. docs/reference/graph-files.md describes both.
namespace runner {

/// A safetensors file, mapped into memory, whose tensors are read only when they are used.
/// The file must not be changed in place while this or one of its tensors lives.
class RUNNER_API SafetensorsFile {
 public:
  /// Checks the whole header.
  explicit SafetensorsFile(const std::filesystem::path& path);

  /// Sorted.
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] bool contains(std::string_view name) const;
  /// A CPU tensor that keeps the mapping alive. Writing to it does not change the file.
  /// Throws for an unknown name, and for a type that DType lacks.
  [[nodiscard]] Tensor at(std::string_view name) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Copies every tensor of the file to the context's device.
RUNNER_API TensorMap load_safetensors(const Context& context, const std::filesystem::path& path);

/// Takes tensors of any strides on any device. The file appears whole or not at all.
RUNNER_API void save_safetensors(const std::filesystem::path& path, const TensorMap& tensors);

/// Gives the weight of this name, which is wanted as `desc`, on the CPU or the context's device.
/// It throws if it has none.
using WeightSource = std::function<Tensor(const std::string& name, const TensorDesc& desc)>;

/// Reads a graph file, whose ops must be known to `context`. If `dtype` is given, the floating
/// inputs, states and outputs get that type. f16 and bf16 give mixed precision: weights, GEMMs,
/// convolutions and attention get the type, and what needs the range or precision of f32 keeps it.
/// A weight that does not fit the type is an error.
RUNNER_API Graph load_graph(const Context& context, const std::filesystem::path& path,
                            const TensorMap& weights = {}, std::optional<DType> dtype = {});
RUNNER_API Graph load_graph(const Context& context, const std::filesystem::path& path,
                            const WeightSource& weights, std::optional<DType> dtype = {});

/// The same, from the text of a graph file.
RUNNER_API Graph graph_from_json(const Context& context, std::string_view json,
                                 const TensorMap& weights = {}, std::optional<DType> dtype = {});
RUNNER_API Graph graph_from_json(const Context& context, std::string_view json,
                                 const WeightSource& weights, std::optional<DType> dtype = {});

/// Writes the constants' names and types, not their data, which
/// `save_safetensors(other_path, graph.constants())` keeps. The file appears whole or not at all.
RUNNER_API void save_graph(const std::filesystem::path& path, const Graph& graph);
RUNNER_API std::string graph_to_json(const Graph& graph);

}  // namespace runner
