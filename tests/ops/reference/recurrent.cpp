#include <algorithm>
#include <cmath>

#include "ops/reference/reference.h"
#include "runner/ops.h"

namespace runner::test {
namespace {

using Vector = std::vector<double>;

/// Row `row` of an operand whose rows have `size` elements. Zeros if it is left out.
Vector row_of(const Operands& x, std::size_t operand, Index row, Index size) {
  Vector values(size);
  if (const Array* given = optional_operand(x, operand))
    std::copy_n(given->reals.begin() + row * size, size, values.begin());
  return values;
}

/// One sequence in one direction.
struct Cell {
  void step(const Vector& outer) {
    const Index size = std::ssize(hidden);
    const double clip = op.as<ops::Rnn>().clip.value_or(HUGE_VAL);
    const auto inner = [&](Index gate, Index i, const Vector& state) {
      return dot(&weight[(gate * size + i) * size], state.data(), size) + bias[gate * size + i];
    };
    const auto sum = [&](Index gate, Index i, double more = 0) {
      return std::clamp(outer[gate * size + i] + inner(gate, i, hidden) + more, -clip, clip);
    };
    const auto sigmoid = [](double value) { return 1 / (1 + std::exp(-value)); };
    Vector next(size);
    Vector reset = hidden;
    for (Index i = 0; op.name == "gru" && i < size; ++i) reset[i] *= sigmoid(sum(0, i));
    for (Index i = 0; i < size; ++i) {
      if (op.name == "lstm") {
        cell[i] = sigmoid(sum(1, i, peephole[size + i] * cell[i])) * cell[i] +
                  sigmoid(sum(0, i, peephole[i] * cell[i])) * std::tanh(sum(2, i));
        next[i] = sigmoid(sum(3, i, peephole[2 * size + i] * cell[i])) * std::tanh(cell[i]);
      } else if (op.name == "gru") {
        const double past = op.as<ops::Gru>().reset_first
                                ? inner(2, i, reset)
                                : sigmoid(sum(0, i)) * inner(2, i, hidden);
        const double fresh = std::tanh(std::clamp(outer[2 * size + i] + past, -clip, clip));
        next[i] = std::lerp(fresh, hidden[i], sigmoid(sum(1, i)));
      } else {
        const bool is_tanh = op.as<ops::Rnn>().nonlinearity == "tanh";
        next[i] = is_tanh ? std::tanh(sum(0, i)) : std::max(sum(0, i), 0.);
      }
    }
    hidden = next;
  }

  Op op;
  Vector weight, bias, hidden, cell, peephole;
};

Results recurrence(const Op& op, const Operands& x) {
  const Index steps = x[0]->shape[0];
  const Index batch = x[0]->shape[1];
  const Index directions = x[1]->shape[0];
  const Index rows = x[1]->shape[1];
  const Index size = x[1]->shape[2];
  Results results(op.name == "lstm" ? 3 : 2, Array(x[0]->dtype, {directions, batch, size}));
  results[0] = Array(x[0]->dtype, {steps, batch, directions, size});
  for (Index own = 0; own < directions * batch; ++own) {
    const Index direction = own / batch;
    const Index item = own % batch;
    Cell cell{op,
              row_of(x, 1, direction, rows * size),
              row_of(x, 2, direction, rows),
              row_of(x, 3, own, size),
              row_of(x, 5, own, size),
              row_of(x, 6, direction, 3 * size)};
    const Array* lengths = optional_operand(x, 4);
    const Index length = lengths == nullptr ? steps : std::min(lengths->integers[item], steps);
    for (Index step = 0; step < length; ++step) {
      const Index time = op.as<ops::Rnn>().reverse == (direction == 0) ? length - 1 - step : step;
      const Index line = (time * batch + item) * directions + direction;
      cell.step(row_of(x, 0, line, rows));
      std::ranges::copy(cell.hidden, results[0].reals.begin() + line * size);
    }
    std::ranges::copy(cell.hidden, results[1].reals.begin() + own * size);
    if (op.name == "lstm") std::ranges::copy(cell.cell, results[2].reals.begin() + own * size);
  }
  return results;
}

}  // namespace

References recurrent_references() {
  return {{"rnn", {recurrence}}, {"gru", {recurrence}}, {"lstm", {recurrence}}};
}

}  // namespace runner::test
