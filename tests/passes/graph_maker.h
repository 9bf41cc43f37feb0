#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "runner/runner.h"
#include "src/base/format.h"

namespace runner::test {

/// Draws the same numbers with any standard library.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t bits() { return engine_(); }
  std::size_t below(std::size_t limit) { return bits() % limit; }
  bool one_in(std::size_t ways) { return below(ways) == 0; }
  template <class T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[below(options.size())];
  }

 private:
  std::mt19937_64 engine_;
};

/// Grows one level of a random graph from blocks. Each block takes and gives values of the shape
/// [batch, tokens, width].
class GraphMaker {
 public:
  static constexpr std::int64_t slots = 48;

  GraphMaker(Dice& dice, DType dtype, GraphMaker* caller = nullptr)
      : dice_(dice), dtype_(dtype), caller_(caller) {}

  /// The outermost graph, with this many blocks.
  Graph make(std::size_t blocks) &&;

 private:
  static std::int64_t width_of(const Value& value) { return value.dim(-1).value(); }

  void add_blocks(std::size_t count);
  /// An input or a state of the outermost graph, handed down to this one. `role` begins its name.
  Value port(const std::string& role, DType dtype, const Dims& shape, bool is_state = false);
  /// The same input for all who ask.
  Value shared_input(const std::string& role, const Dims& shape);
  Value add(const Op& op, const std::vector<Operand>& inputs) { return graph_.add(op, inputs); }
  std::vector<Value> add_several(const Op& op, const std::vector<Operand>& inputs,
                                 std::size_t outputs);
  /// Now and then gives a value a second reader, which should keep it out of most fusions.
  Value leak(const Value& value);
  void output(const Value& value) { graph_.output(text("y{}", outputs_++), value); }

  Value recent();
  /// An earlier value of this width, or a new one.
  Value partner(std::int64_t width);
  std::int64_t some_width() { return dice_.pick<std::int64_t>({24, 32, 64, 64}); }
  /// Mostly a constant, sometimes made of constants, and seldom an input.
  Value weight(const Shape& shape, float mean, float deviation);
  Value linear(const Value& x, std::int64_t width, bool biased);
  Value linear(const Value& x, std::int64_t width) { return linear(x, width, dice_.one_in(2)); }
  /// Linears on one input: apart, or as one that is then split.
  std::vector<Value> projections(const Value& x, const std::vector<std::int64_t>& widths);
  Value activation(const Value& x);
  Value norm(const Value& x);
  Value residual(const Value& x, const Value& other);
  Value chain_step(const Value& x, const Value& earlier);

  // The blocks, in graph_blocks.cpp and row_blocks.cpp.
  Value epilogue(const Value& x);
  Value gated_mlp(const Value& x);
  Value residual_norm(const Value& x);
  Value attention(const Value& x);
  Value chain(const Value& x);
  Value views(const Value& x);
  Value moved_rows(const Value& x);
  Value row_step(const Value& x);
  Value rows(const Value& x);
  Value branches(const Value& x);
  Value masked_attention(const Value& x);
  Value convolutions(const Value& x);
  Value with_state(const Value& x);
  Value call(const Value& x);

  Dice& dice_;
  DType dtype_;
  GraphMaker* caller_;
  Graph graph_;
  std::vector<Value> pool_;
  std::map<std::string, Value> shared_;
  /// What the caller passes for this graph's inputs and states.
  std::vector<Operand> passed_inputs_;
  std::vector<Operand> passed_states_;
  std::size_t names_ = 0;
  std::size_t outputs_ = 0;
};

}  // namespace runner::test
