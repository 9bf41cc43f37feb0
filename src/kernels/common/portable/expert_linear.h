#pragma once

#include <algorithm>

#include "runner/ops/nn.h"
#include "src/kernels/common/portable/operands.h"

namespace runner::portable {

/// A thread takes one element of the result. It reads its expert's row in place, at any strides.
struct ExpertLinear : Algorithm {
  enum Input : std::uint8_t { input, weight, ids, bias };

  explicit ExpertLinear(const Case& problem)
      : experts(problem.inputs[weight].shape[0]),
        columns(problem.inputs[weight].shape[1]),
        k(problem.inputs[weight].shape[2]),
        choices(problem.inputs[ids].shape[1]) {
    const Strides& rows = problem.inputs[input].strides;
    strides[input] = {rows[0], rows.size() == 3 ? rows[1] : 0, rows.back()};
    for (const Input own : {weight, ids, bias}) {
      if (problem.has(own)) std::ranges::copy(problem.inputs[own].strides, strides.at(own).begin());
    }
    threads[0] = problem.outputs[0].numel();
    shares = true;
  }

  RUNNER_HOST_DEVICE void operator()(const Operands& x, int /*pass*/, int64_t i) const {
    const int64_t column = i % columns;
    const int64_t choice = i / columns % choices;
    const int64_t token = i / columns / choices;
    const auto expert = x.inputs[ids].load<int64_t>(offset(ids, token, choice));
    if (expert < 0 || expert >= experts) {
      if (column == 0) x.fault.report(expert);
      return x.outputs[0].store(i, 0.F);
    }
    float sum = x.inputs[bias] ? x.inputs[bias].load(offset(bias, expert, column)) : 0;
    for (int64_t at = 0; at < k; ++at) {
      sum += x.inputs[input].load(offset(input, token, choice, at)) *
             x.inputs[weight].load(offset(weight, expert, column, at));
    }
    x.outputs[0].store(i, sum);
  }

  [[nodiscard]] RUNNER_HOST_DEVICE int64_t offset(Input own, int64_t a, int64_t b,
                                                  int64_t c = 0) const {
    return a * strides[own][0] + b * strides[own][1] + c * strides[own][2];
  }

  int64_t experts;
  int64_t columns;
  int64_t k;
  int64_t choices;
  std::array<std::array<int64_t, 3>, 4> strides{};
};

}  // namespace runner::portable
