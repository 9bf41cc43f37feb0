#pragma once

#include <algorithm>
#include <cmath>

#include "ops/cases/tables.h"
#include "runner/ops/quantized.h"

namespace runner::test {

/// How a weight is stored.
struct Storage {
  DType values = f32;  ///< i8, f8e4m3, u8 for int4, or f32 for the input's own type.
  Index group = 0;     ///< The whole row if 0.
  bool zero_points = false;
};

/// Makes a case of several steps, whose inputs may be declared as they are needed.
class CaseBuilder {
 public:
  /// An input, or a step's result.
  struct Id {
    bool is_input = true;
    std::size_t index = 0;
  };

  Id input(Input input) {
    inputs_.push_back(std::move(input));
    return {true, inputs_.size() - 1};
  }

  /// Returns the first result; `next` gives the others.
  Id add(Op op, std::vector<Id> operands, std::size_t results = 1) {
    steps_.emplace_back(std::move(op), std::move(operands));
    results_ += results;
    return {false, results_ - results};
  }
  static Id next(Id id, std::size_t by = 1) { return {false, id.index + by}; }

  /// With a constant weight that keeps the size of its input.
  Id linear(Id x, DType dtype, Index in, Index out, bool bias, Storage storage = {}) {
    const double size = 1 / std::sqrt(std::max<Index>(in, 1));
    Id weight;
    if (storage.values == f32) {
      weight = input(tensor(dtype, {out, in}).with(normal(size)).constant());
    } else {
      const bool int4 = storage.values == u8;
      const Sizes groups{out, storage.group == 0 ? 1 : in / storage.group};
      const double step = size / (int4 ? 6 : storage.values == i8 ? 74 : 1);
      weight = add(ops::Dequantize{},
                   {input(tensor(storage.values, {out, int4 ? in / 2 : in}).constant()),
                    input(tensor(dtype, groups).with(normal(step / 4, step)).constant()),
                    input(storage.zero_points ? tensor(u8, groups).constant() : Input{})});
    }
    return add(ops::Linear{}, {x, weight, input(bias ? tensor(dtype, {out}).constant() : Input{})});
  }

  Id rms_norm(Id x, DType dtype, Index size) {
    return add(ops::RmsNorm{.eps = 1e-5}, {x, input(tensor(dtype, {size}).with(normal(0.3, 1)))});
  }

  OpCase& finish(Table& table, const std::vector<Id>& results = {}) const {
    const auto number = [&](Id id) { return id.index + (id.is_input ? 0 : inputs_.size()); };
    OpCase& op_case = table.add_graph(inputs_, {});
    for (const auto& [op, operands] : steps_) {
      op_case.steps.push_back({op, {}});
      for (const Id id : operands) op_case.steps.back().operands.push_back(number(id));
    }
    for (const Id id : results) op_case.results.push_back(number(id));
    return op_case;
  }

 private:
  std::vector<Input> inputs_;
  std::vector<std::pair<Op, std::vector<Id>>> steps_;
  std::size_t results_ = 0;
};

}  // namespace runner::test
