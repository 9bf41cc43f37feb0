#pragma once

#include <cmath>

#include "runner/ops/recurrent.h"
#include "src/base/format.h"
#include "src/kernels/common/portable/operands.h"

namespace runner {

/// rnn, gru or lstm on contiguous operands. A backend computes the products of the weight with the
/// state, and this does the rest. The states lie in the scratch, in f32.
struct Recurrence {
  using int64_t = std::int64_t;
  enum Input : std::uint8_t { gates, weight, bias, hidden, lengths, cell, peephole };
  enum class Kind : std::uint8_t { tanh, relu, gru, lstm };
  using Sums = std::array<float, 4>;

  /// One round of products. A GRU that resets first has two in each step.
  struct Phase {
    int64_t step;
    int first_gate, gate_count;
  };

  /// One unit of one sequence in one direction.
  struct Unit {
    int64_t direction, item, index;
  };

  explicit Recurrence(const Case& problem)
      : steps(problem.inputs[gates].shape[0]),
        batch(problem.inputs[gates].shape[1]),
        directions(problem.inputs[weight].shape[0]),
        size(problem.inputs[weight].shape[2]) {
    const auto op = problem.op.as<ops::Rnn>();
    kind = problem.op.name == ops::Lstm::name  ? Kind::lstm
           : problem.op.name == ops::Gru::name ? Kind::gru
           : op.nonlinearity == "relu"         ? Kind::relu
                                               : Kind::tanh;
    gate_count = kind == Kind::lstm ? 4 : kind == Kind::gru ? 3 : 1;
    clip = narrow_to_float(op.clip.value_or(HUGE_VAL));
    reverse = op.reverse;
    resets_first = problem.op.as<ops::Gru>().reset_first;
  }

  static std::string describe_fault(const Case& problem, int64_t length, std::uint8_t /*code*/) {
    return text("the length {} is outside [0, {}]", length, problem.inputs[gates].shape[0]);
  }

  [[nodiscard]] RUNNER_HOST_DEVICE int64_t units() const { return directions * batch * size; }
  /// The hidden state of even steps and of odd ones, the cell, and the state after its reset.
  [[nodiscard]] std::size_t scratch_bytes() const { return 4 * units() * sizeof(float); }

  template <class Visitor>
  void for_each_phase(const Visitor& visit) const {
    for (int64_t step = 0; step < steps; ++step) {
      visit(Phase{step, 0, resets_first ? 2 : gate_count});
      if (resets_first) visit(Phase{step, 2, 1});
    }
  }

  /// What a phase multiplies, as [directions, batch, size].
  [[nodiscard]] RUNNER_HOST_DEVICE const float* state(const portable::Operands& x,
                                                      const Phase& phase) const {
    return part(x, phase.first_gate > 0 ? 3 : phase.step % 2);
  }

  [[nodiscard]] RUNNER_HOST_DEVICE int64_t row(const Unit& unit, int gate) const {
    return (unit.direction * gate_count + gate) * size + unit.index;
  }

  RUNNER_HOST_DEVICE void begin(const portable::Operands& x, int64_t unit) const {
    const auto given = [&](Input input) {
      return x.inputs[input] ? x.inputs[input].load(unit) : 0;
    };
    x.outputs[1].store(unit, part(x, 0)[unit] = given(hidden));
    if (kind == Kind::lstm) x.outputs[2].store(unit, part(x, 2)[unit] = given(cell));
    if (!x.inputs[lengths] || unit >= batch) return;
    if (const auto length = x.inputs[lengths].load<int64_t>(unit); length < 0 || length > steps)
      x.fault.report(length);
  }

  /// `sums` has the products for the phase's gates.
  RUNNER_HOST_DEVICE void finish(const portable::Operands& x, const Phase& phase, const Unit& unit,
                                 const Sums& sums) const {
    const int64_t at = (unit.direction * batch + unit.item) * size + unit.index;
    const int64_t given = x.inputs[lengths] ? x.inputs[lengths].load<int64_t>(unit.item) : steps;
    const int64_t length = given < steps ? given : steps;
    const bool is_active = phase.step < length;
    const int64_t time =
        is_active && reverse != (unit.direction == 1) ? length - 1 - phase.step : phase.step;
    const int64_t line = (time * batch + unit.item) * directions + unit.direction;
    const auto outer = [&](int gate) {
      return x.inputs[gates].load((line * gate_count + gate) * size + unit.index);
    };
    const auto inner = [&](int gate) {
      return sums[gate - phase.first_gate] +
             (x.inputs[bias] ? x.inputs[bias].load(row(unit, gate)) : 0);
    };
    const float before = part(x, phase.step % 2)[at];
    float& kept = part(x, 2)[at];
    float after = before;
    if (!is_active) {
      if (phase.gate_count == 2) part(x, 3)[at] = 0;
    } else if (kind == Kind::lstm) {
      const auto gate = [&](int own, int peep) {
        const AnyTensor& peeps = x.inputs[peephole];
        return sigmoid(
            outer(own) + inner(own) +
            (peeps ? peeps.load((unit.direction * 3 + peep) * size + unit.index) * kept : 0));
      };
      kept = gate(1, 1) * kept + gate(0, 0) * tanhf(clipped(outer(2) + inner(2)));
      after = gate(3, 2) * tanhf(kept);
      x.outputs[2].store(at, kept);
    } else if (kind == Kind::gru) {
      const float reset = phase.first_gate == 0 ? sigmoid(outer(0) + inner(0)) : 1;
      if (phase.first_gate == 0) kept = sigmoid(outer(1) + inner(1));
      if (phase.gate_count == 2) {
        part(x, 3)[at] = reset * before;
        return;
      }
      after = (1 - kept) * tanhf(clipped(outer(2) + reset * inner(2))) + kept * before;
    } else {
      const float sum = clipped(outer(0) + inner(0));
      after = kind == Kind::tanh ? tanhf(sum) : sum < 0 ? 0 : sum;
    }
    part(x, 1 - phase.step % 2)[at] = after;
    x.outputs[0].store(line * size + unit.index, is_active ? after : 0.F);
    x.outputs[1].store(at, after);
  }

  int64_t steps, batch, directions, size;

  using AnyTensor = portable::AnyTensor;

  [[nodiscard]] RUNNER_HOST_DEVICE float* part(const portable::Operands& x, int64_t which) const {
    return static_cast<float*>(x.scratch) + which * units();
  }
  [[nodiscard]] RUNNER_HOST_DEVICE float clipped(float sum) const {
    return sum > clip ? clip : sum < -clip ? -clip : sum;
  }
  [[nodiscard]] RUNNER_HOST_DEVICE float sigmoid(float sum) const {
    return 1 / (1 + expf(-clipped(sum)));
  }

  Kind kind;
  int gate_count;
  float clip;
  bool reverse, resets_first;
};

}  // namespace runner
