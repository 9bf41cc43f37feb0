#include "src/passes/precision/ranges.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runner/ops.h"

namespace runner::precision {
namespace {

constexpr double unbounded = std::numeric_limits<double>::infinity();
/// What an ordinary activation counts as. A larger constant, such as a position or a mask's
/// value, would round away what is added to it.
constexpr double activation = 64;
/// So an activation may be scaled by 16, but not by another activation.
constexpr double most_in_16_bits = 1024;
/// A smaller factor takes activations near the subnormal numbers of f16.
constexpr double least_f16_factor = 0x1p-10;
constexpr double least_normal_f16 = 0x1p-14;

double greatest_of(DType dtype) {
  if (dtype == DType::boolean) return 1;
  if (dtype == DType::f8e4m3) return 448;
  return size_of(dtype) == 1 ? 255 : unbounded;
}

Range ordinary() { return {.largest = activation, .from_activations = true}; }

bool is_ordinary(const Range& range) {
  return range.from_activations && range.largest > 1 && !range.needs_f32();
}

/// A value that may hold the elements of either.
Range joined(const Range& a, const Range& b) {
  const auto is_negligible = [](const Range& range) { return range.tiny || range.largest == 0; };
  return {.largest = std::max(a.largest, b.largest),
          .tiny = (a.tiny || b.tiny) && is_negligible(a) && is_negligible(b),
          .squared = a.squared || b.squared,
          .extreme = a.extreme || b.extreme,
          .from_activations = a.from_activations || b.from_activations,
          .magnitude = std::max(a.magnitude, b.magnitude),
          .oversized =
              a.oversized && (!b.oversized || b.oversized->is_mask) ? a.oversized : b.oversized};
}

class RangeInference {
 public:
  RangeInference(const Subject& subject, Weights& weights)
      : subject_(subject),
        graph_(subject.graph),
        weights_(weights),
        target_(subject.target),
        ranges_(graph_.values.size()) {
    for (ValueId id = 0; id < std::ssize(ranges_); ++id) {
      if (graph_.values[id].kind != GraphData::Kind::result) ranges_[id] = of_source(id);
      ranges_[id].origin = id;
    }
    for (const ValueId id : graph_.inputs) {
      if (subject.is_body && is_float(id)) ranges_[id].largest = unbounded;
    }
  }

  void visit(std::size_t index) {
    const FlatNode& node = graph_.nodes[index];
    const OpTraits traits = subject_.traits(index);
    Range result = of_result(node, *subject_.written[index], traits);
    result.constant =
        traits.role != Role::opaque && !node.dynamic_params && !node.entry->def.collective &&
        std::ranges::all_of(node.inputs,
                            [&](ValueId id) { return id == no_value || ranges_[id].constant; });
    const bool reads_floats = !node.inputs.empty() && is_float(node.inputs[0]);
    for (const ValueId id : node.outputs) {
      Range& range = ranges_[id] = result;
      const DType dtype = graph_.values[id].type.dtype;
      if (!is_convertible(dtype)) {
        if (reads_floats) range = {.largest = unbounded, .constant = result.constant};
        range.largest = std::min(range.largest, greatest_of(dtype));
      }
      range.indicator = range.indicator || dtype == DType::boolean;
      range.origin = traits.role == Role::alias ? ranges_[node.inputs[0]].origin : id;
    }
  }

  std::vector<Range> finish() && { return std::move(ranges_); }

 private:
  [[nodiscard]] bool is_float(ValueId id) const {
    return id != no_value && is_convertible(graph_.values[id].type.dtype);
  }

  [[nodiscard]] bool is_tiny(double magnitude) const {
    return target_ == DType::f16 && magnitude > 0 && magnitude < least_f16_factor;
  }

  [[nodiscard]] Range of_magnitude(double magnitude) const {
    return {.largest = magnitude > activation ? unbounded : magnitude,
            .tiny = is_tiny(magnitude),
            .extreme = is_extreme(magnitude),
            .constant = true,
            .magnitude = magnitude};
  }

  [[nodiscard]] Range of_number(double number) const {
    // Every floating type holds infinities and NaN.
    Range range = of_magnitude(std::isfinite(number) ? std::abs(number) : 0);
    range.uniform = number;
    return range;
  }

  Range of_source(ValueId id) {
    const FlatValue& value = graph_.values[id];
    const bool is_constant = value.kind == GraphData::Kind::constant;
    const bool is_scalar = is_constant && value.tensor.numel() == 1;
    Range range = is_scalar ? of_number(value.tensor.to_vector<float>()[0]) : ordinary();
    if (!is_float(id) && !is_scalar) {
      // Bytes hold pixels or quantised values; wider integers hold ids, positions and counts.
      const double largest = greatest_of(value.type.dtype);
      return {.largest = largest,
              .indicator = value.type.dtype == DType::boolean,
              .from_activations = !is_constant && largest > 1 && largest < unbounded,
              .constant = is_constant};
    }
    if (!is_float(id) || !is_constant || value.is_number) return range;
    const FiniteRange finite = weights_.range(value.tensor);
    if (!is_scalar) range = of_magnitude(finite.largest());
    if (!fits(finite.largest(), target_)) {
      range.oversized = {id, finite.largest(), fits(finite.greatest, target_)};
    }
    return range;
  }

  /// Of the operands whose values can reach the result, which indices and conditions cannot.
  [[nodiscard]] Range of_operands(const FlatNode& node, Role role) const {
    const bool has_indices = role == Role::copy || role == Role::lookup;
    Range range;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId id = node.inputs[i];
      const bool is_index = (has_indices && node.op.name != ops::Concat::name &&
                             i == (role == Role::lookup ? 0 : 1)) ||
                            (node.op.name == ops::Rope::name && i == 1) ||
                            (node.op.name == ops::Where::name && i == 0);
      if (id == no_value || is_index) continue;
      const bool has_alpha = node.op.name == ops::Add::name || node.op.name == ops::Sub::name;
      range = joined(range, has_alpha && i == 1
                                ? product(ranges_[id], of_number(node.op.as<ops::Add>().alpha))
                                : ranges_[id]);
    }
    if (node.op.name != ops::Pad::name) return range;
    return joined(range, of_number(node.op.as<ops::Pad>().value));
  }

  [[nodiscard]] Range product(const Range& a, const Range& b) const {
    Range range = joined(a, b);
    range.largest = a.largest == 0 || b.largest == 0 ? 0 : a.largest * b.largest;
    range.magnitude = a.magnitude * b.magnitude;
    range.tiny = a.tiny || b.tiny || is_tiny(range.largest);
    range.squared = range.squared || (is_ordinary(a) && is_ordinary(b));
    if (range.oversized) {
      const Range& factor = a.oversized ? b : a;
      if (factor.constant) range.oversized->magnitude *= factor.magnitude;
      if (factor.from_activations && factor.largest > 1) range.oversized->is_mask = false;
      if (fits(range.oversized->magnitude, target_)) range.oversized.reset();
    }
    return range;
  }

  [[nodiscard]] Range of_gemm(const FlatNode& node) const {
    const Range& a = ranges_[node.inputs[0]];
    const Range& b = ranges_[node.inputs[1]];
    const auto underflows = [&](const Range& operand) {
      return operand.tiny && (!operand.constant || operand.magnitude < least_normal_f16);
    };
    Range range = ordinary();
    range.squared = a.origin == b.origin || (is_ordinary(a) && is_ordinary(b));
    range.tiny = underflows(a) || underflows(b);
    // With a mask for an operand, a GEMM is a sum or a count of any length.
    const auto holds_integers = [](const Range& operand) {
      return !operand.constant &&
             (operand.indicator || (!operand.from_activations && operand.needs_f32()));
    };
    const bool of_integers = holds_integers(a) || holds_integers(b);
    range.gemm_needs_f32 = of_integers || range.tiny;
    if (of_integers || a.origin == b.origin || subject_.headroom.contains(node.outputs[0])) {
      range.largest = unbounded;
    }
    // An outer product of positions and frequencies is no layer of the network.
    if (gemm_k(graph_, node) == 1) {
      range.from_activations = a.from_activations || b.from_activations;
    }
    return range;
  }

  [[nodiscard]] bool has_finite_bounds(const FlatNode& clamp) const {
    const auto is_finite = [&](ValueId id) {
      return id != no_value && std::isfinite(ranges_[id].uniform.value_or(unbounded));
    };
    return clamp.inputs.size() == 3 && is_finite(clamp.inputs[1]) && is_finite(clamp.inputs[2]);
  }

  [[nodiscard]] Range of_result(const FlatNode& node, const GraphData::Node& written,
                                OpTraits traits) const {
    const auto operand = [&](std::size_t i) -> const Range& { return ranges_[node.inputs[i]]; };
    Range range = of_operands(node, traits.role);
    const Range of_any_size{.largest = unbounded, .from_activations = range.from_activations};
    switch (traits.role) {
      case Role::opaque:
        return traits.is_control ? Range{.largest = unbounded, .from_activations = true}
                                 : ordinary();
      case Role::norm:
        range = ordinary();
        // Its statistics are fixed, so they need not undo a large factor.
        if (node.op.name == ops::BatchNorm::name) range.oversized = operand(0).oversized;
        return range;
      case Role::gemm:
        return of_gemm(node);
      case Role::lookup:
        if (!operand(1).constant || range.tiny || !fits(range.magnitude, target_)) return range;
        return {.largest = std::clamp(range.magnitude, 2.0, activation), .from_activations = true};
      case Role::alias:
        return operand(0);
      case Role::copy:
        range.indicator = node.entry->def.view && operand(0).indicator;
        return range;
      case Role::select:
        range.oversized.reset();
        if (node.op.name == ops::Clamp::name && has_finite_bounds(node)) {
          range.largest = std::max(operand(1).largest, operand(2).largest);
        }
        return range;
      case Role::bounded:
        if (traits.sensitivity != Sensitivity::always) return range;
        return range.needs_f32()
                   ? of_any_size
                   : Range{.largest = activation, .from_activations = range.from_activations};
      case Role::saturating:
      case Role::predicate:
        return {.largest = 1, .from_activations = range.from_activations};
      case Role::unbounded:
        return of_any_size;
      case Role::sum:
        range.largest = unbounded;
        return range;
      case Role::mul:
        range = product(operand(0), operand(1));
        range.squared = range.squared || operand(0).origin == operand(1).origin;
        return range;
      case Role::div:
        if (operand(1).uniform.value_or(0) == 0) return of_any_size;
        return product(operand(0), of_number(1 / operand(1).uniform.value_or(1)));
      case Role::pow:
        range = of_any_size;
        range.squared = operand(1).uniform > 1;
        return range;
      case Role::cast:
        range = operand(0);
        // The author of a 16-bit model casts to f32 where 16 bits will not do.
        if (is_float(node.inputs[0]) && written.op.as<ops::Cast>().dtype == DType::f32) {
          range.largest = unbounded;
        }
        return range;
      case Role::full:
        return of_number(node.op.as<ops::Full>().fill_value);
      case Role::arange:
        return of_any_size;
    }
    return range;
  }

  const Subject& subject_;
  const FlatGraph& graph_;
  Weights& weights_;
  DType target_;
  std::vector<Range> ranges_;
};

}  // namespace

bool Range::needs_f32() const { return largest > most_in_16_bits || tiny; }

bool is_extreme(double number) {
  return std::abs(number) >= least_extreme && std::abs(number) <= 3.41e38;
}

OpTraits Subject::traits(std::size_t node) const {
  const Op& op = written[node]->op;
  const bool narrows = op.name == ops::Cast::name && op.as<ops::Cast>().dtype == target;
  return narrows ? OpTraits{} : graph.nodes[node].entry->traits;
}

std::optional<std::int64_t> gemm_k(const FlatGraph& graph, const FlatNode& node) {
  if (node.op.name != ops::Linear::name && node.op.name != ops::Matmul::name) return std::nullopt;
  const Dim& k = graph.values[node.inputs[0]].type.shape.back();
  return k.is_static() ? std::optional(k.value()) : std::nullopt;
}

std::vector<Range> infer_ranges(const Subject& subject, Weights& weights) {
  RangeInference inference(subject, weights);
  for (std::size_t i = 0; i < subject.written.size(); ++i) inference.visit(i);
  return std::move(inference).finish();
}

}  // namespace runner::precision
