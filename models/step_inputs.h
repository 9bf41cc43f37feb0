#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "runner/bindings.h"
#include "runner/context.h"
#include "runner/models/decoder.h"

namespace runner::models {

/// The five inputs of a Llama step graph, packed into one buffer so that one copy uploads them.
class StepInputs {
 public:
  StepInputs(const Context& context, std::int64_t batch, std::int64_t tokens);

  /// On the device, in the graph's order.
  [[nodiscard]] TensorList tensors() const;
  /// `lengths` are those before the step. At least one sequence must have a token.
  void upload(const std::vector<TokenIds>& tokens, const std::vector<std::int64_t>& lengths,
              Stream stream) const;

 private:
  enum Field : std::uint8_t { ids, positions, kv_lengths, query_lengths, last_rows, field_count };

  template <class T>
  [[nodiscard]] T* staged(Field field) const;

  std::int64_t tokens_;
  std::array<TensorDesc, field_count> descs_;
  std::array<std::size_t, field_count> offsets_{};
  Tensor host_;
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
