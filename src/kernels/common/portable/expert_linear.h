#pragma once

#include <algorithm>

#include "runner/ops/nn.h"
#include "src/base/format.h"
#include "src/kernels/common/portable/operands.h"
#include "src/kernels/common/quantization.h"

namespace runner::portable {

/// A thread takes one element of the result. It reads its expert's row in place, at any strides.
struct ExpertLinear : Algorithm {
  enum Input : std::uint8_t { input, weight, ids, bias, scales, zero_points, permutation };
  enum Fault : std::uint8_t { bad_expert, bad_column };

  explicit ExpertLinear(const Case& problem)
      : experts(problem.inputs[weight].shape[0]),
        columns(problem.inputs[weight].shape[1]),
        k(problem.inputs[input].shape.back()),
        choices(problem.inputs[ids].shape[1]),
        group_size(problem.has(scales) ? k / problem.inputs[scales].shape[2] : k),
        is_fp4(problem.op.as<ops::ExpertLinear>().fp4) {
    const Strides& rows = problem.inputs[input].strides;
    strides[input] = {rows[0], rows.size() == 3 ? rows[1] : 0, rows.back()};
    for (const Input own : {weight, ids, bias, scales, zero_points, permutation}) {
      if (problem.has(own)) std::ranges::copy(problem.inputs[own].strides, strides.at(own).begin());
    }
    threads[0] = problem.outputs[0].numel();
    shares = true;
  }

  static std::string describe_fault(const Case& problem, int64_t id, std::uint8_t code) {
    if (code == bad_column) return text("the permutation names the column {}", id);
    return text("the id {} names none of the {} experts", id, problem.inputs[weight].shape[0]);
  }

  RUNNER_HOST_DEVICE void operator()(const Operands& x, int /*pass*/, int64_t i) const {
    const int64_t column = i % columns;
    const int64_t choice = i / columns % choices;
    const int64_t token = i / columns / choices;
    const auto expert = x.inputs[ids].load<int64_t>(offset(ids, token, choice));
    if (expert < 0 || expert >= experts) {
      if (column == 0) x.fault.report(expert, bad_expert);
      return x.outputs[0].store(i, 0.F);
    }
    float sum = x.inputs[bias] ? x.inputs[bias].load(offset(bias, expert, column)) : 0;
    for (int64_t at = 0; at < k; ++at) {
      const AnyTensor& order = x.inputs[permutation];
      const int64_t source = order ? order.load<int64_t>(offset(permutation, expert, at)) : at;
      if (source < 0 || source >= k) {
        x.fault.report(source, bad_column);
        continue;
      }
      sum += x.inputs[input].load(offset(input, token, choice, source)) *
             element(x, expert, column, at);
    }
    x.outputs[0].store(i, sum);
  }

  [[nodiscard]] RUNNER_HOST_DEVICE float element(const Operands& x, int64_t expert, int64_t row,
                                                 int64_t at) const {
    const AnyTensor& values = x.inputs[weight];
    const int64_t group = at / group_size;
    const float scale =
        x.inputs[scales] ? x.inputs[scales].load(offset(scales, expert, row, group)) : 1;
    if (values.dtype != DType::u8) return values.load(offset(weight, expert, row, at)) * scale;
    const int64_t code =
        values.load<int64_t>(offset(weight, expert, row, at / 2)) >> (at % 2 * 4) & 15;
    if (is_fp4) return quant::from_fp4(static_cast<int>(code)) * scale;
    const int64_t zero =
        x.inputs[zero_points]
            ? x.inputs[zero_points].load<int64_t>(offset(zero_points, expert, row, group)) % 16
            : quant::default_zero_point;
    return static_cast<float>(code - zero) * scale;
  }

  [[nodiscard]] RUNNER_HOST_DEVICE int64_t offset(Input own, int64_t a, int64_t b,
                                                  int64_t c = 0) const {
    return a * strides[own][0] + b * strides[own][1] + c * strides[own][2];
  }

  int64_t experts;
  int64_t columns;
  int64_t k;
  int64_t choices;
  int64_t group_size;
  bool is_fp4;
  std::array<std::array<int64_t, 3>, 7> strides{};
};

}  // namespace runner::portable
