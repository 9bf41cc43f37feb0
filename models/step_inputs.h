#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "models/packed_tensors.h"
#include "runner/bindings.h"
#include "runner/context.h"
#include "runner/models/decoder.h"

namespace runner::models {

/// The five inputs of a Llama step graph.
class StepInputs {
 public:
  /// `descs` are those of the plan.
  StepInputs(const Context& context, const std::vector<NamedDesc>& descs);

  /// On the device, in the graph's order.
  [[nodiscard]] TensorList tensors() const;
  /// `lengths` are those before the step. At least one sequence must have a token.
  void upload(const std::vector<TokenIds>& tokens, const std::vector<std::int64_t>& lengths,
              Stream stream) const;

 private:
  std::int64_t tokens_;
  PackedTensors host_;
  Tensor device_;
};

/// The four that sampling adds, which seldom change.
class SamplingInputs {
 public:
  /// All greedy.
  SamplingInputs(const Context& context, std::int64_t batch);

  void append_to(TensorList& inputs) const;
  void set(std::size_t sequence, const Sampling& sampling);
  /// If anything was set since the last time.
  void upload(Stream stream);

 private:
  std::vector<Tensor> host_;
  std::vector<Tensor> device_;
  bool stale_ = true;
};

}  // namespace runner::models
