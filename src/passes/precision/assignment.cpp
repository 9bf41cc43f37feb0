#include "src/passes/precision/assignment.h"

#include <algorithm>
#include <cmath>

#include "runner/ops.h"
#include "src/ops/inference.h"

namespace runner::precision {
namespace {

/// Which type a floating operand may have.
enum class OperandType : std::uint8_t { like_result, any, f32 };

OperandType operand_type(const FlatNode& node, std::size_t operand) {
  if (node.control) return OperandType::f32;
  const auto is_among = [&](unsigned operands) {
    return operand < 8 && (operands >> operand & 1U) != 0;
  };
  if (is_among(node.entry->traits.any_type_operands)) return OperandType::any;
  return is_among(node.entry->traits.f32_operands) ? OperandType::f32 : OperandType::like_result;
}

/// A GEMM with sums this short transforms coordinates, and costs little in f32.
constexpr std::int64_t most_k_of_coordinates = 8;

/// What the readers of a value ask of it.
struct Uses {
  bool takes_f32 = false;  ///< One of them does not narrow it anyway.
  bool sensitive = false;  ///< One of them needs it computed in f32, however small it is.
};

class Assignment {
 public:
  Assignment(const Subject& subject, std::span<const Range> ranges, Weights& weights)
      : subject_(subject),
        graph_(subject.graph),
        ranges_(ranges),
        weights_(weights),
        target_(subject.target),
        uses_(graph_.values.size()) {}

  std::vector<NodeTypes> run() {
    for (std::size_t i = graph_.nodes.size(); i-- > 0;) note_uses(i);

    dtypes_.reserve(graph_.values.size());
    for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
      dtypes_.push_back(is_float_tensor(id) ? target_ : graph_.values[id].type.dtype);
    }
    for (const ValueId id : graph_.inputs) {
      if (is_float(id)) dtypes_[id] = subject_.input_type();
    }
    std::vector<NodeTypes> types;
    types.reserve(graph_.nodes.size());
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) types.push_back(assign(i));
    return types;
  }

 private:
  [[nodiscard]] bool is_float(ValueId id) const {
    return id != no_value && is_convertible(graph_.values[id].type.dtype);
  }
  [[nodiscard]] bool is_float_tensor(ValueId id) const {
    return is_float(id) && !graph_.values[id].is_number;
  }
  [[nodiscard]] bool is_weight(ValueId id) const {
    return is_float_tensor(id) && graph_.values[id].kind == GraphData::Kind::constant;
  }

  /// Whether the value gains from being held in f32.
  [[nodiscard]] bool wants_f32(ValueId id) const {
    if (id == no_value) return false;
    if (graph_.values[id].is_number) return ranges_[id].needs_f32();
    return is_float(id) &&
           (uses_[id].sensitive || (uses_[id].takes_f32 && ranges_[id].needs_f32()));
  }

  [[nodiscard]] bool result_wants_f32(const FlatNode& node) const {
    return std::ranges::any_of(node.outputs, [&](ValueId id) { return wants_f32(id); });
  }

  /// Whether narrowing the node's operands gives the same as narrowing its results.
  [[nodiscard]] bool only_moves(const FlatNode& node, Role role) const {
    const bool moves =
        role == Role::alias || role == Role::copy || role == Role::select || role == Role::lookup;
    return moves && std::ranges::all_of(node.outputs, [&](ValueId id) { return is_float(id); });
  }

  [[nodiscard]] bool is_f32_gemm(const FlatNode& node) const {
    const Range& result = ranges_[node.outputs[0]];
    const Uses& uses = uses_[node.outputs[0]];
    const Range& a = ranges_[node.inputs[0]];
    const Range& b = ranges_[node.inputs[1]];
    if (result.gemm_needs_f32 || (a.origin == b.origin && uses.takes_f32)) return true;
    const auto k = gemm_k(graph_, node);
    return uses.sensitive &&
           (result.squared || a.squared || b.squared || (k && *k <= most_k_of_coordinates));
  }

  [[nodiscard]] bool is_sensitive_to(const FlatNode& node, OpTraits op, std::size_t i) const {
    const auto operand = [&](std::size_t at) -> const Range& { return ranges_[node.inputs[at]]; };
    // A square is exact in f32, so it asks nothing of the steps before it.
    const bool is_square =
        (op.role == Role::pow && operand(1).uniform >= 1) ||
        ((op.role == Role::mul || op.role == Role::gemm) && operand(0).origin == operand(1).origin);
    if (is_square || op.sensitivity == Sensitivity::never) return false;
    if (op.sensitivity == Sensitivity::always) return true;
    if (op.role == Role::cast) {
      const DType result = graph_.values[node.outputs[0]].type.dtype;
      if (!is_convertible(result)) return result != DType::boolean && is_float(node.inputs[0]);
    }
    if (op.role == Role::div && !operand(1).uniform) {
      if (i == 1 || (operand(0).squared && operand(1).from_activations)) return true;
    }
    return std::ranges::any_of(node.outputs, [&](ValueId id) { return uses_[id].sensitive; });
  }

  void note_uses(std::size_t index) {
    const FlatNode& node = graph_.nodes[index];
    if (node.entry == nullptr) {
      if (graph_.outputs[node.output].type.dtype == DType::f32) {
        uses_[node.inputs[0]].takes_f32 = true;
        if (subject_.is_body) uses_[node.inputs[0]].sensitive = true;
      }
      return;
    }
    const OpTraits op = subject_.traits(index);
    const bool narrows = op.role == Role::opaque || (op.role == Role::gemm && !is_f32_gemm(node));
    const bool passes_f32 =
        !only_moves(node, op.role) ||
        std::ranges::any_of(node.outputs, [&](ValueId id) { return uses_[id].takes_f32; });
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (!is_float(node.inputs[i])) continue;
      Uses& uses = uses_[node.inputs[i]];
      const OperandType type = operand_type(node, i);
      const bool is_norm_weight = op.role == Role::norm && i > 0;
      const bool is_other_type =
          type != OperandType::like_result && node.op.name != ops::Cast::name;
      if (is_other_type || (!narrows && passes_f32 && !is_norm_weight)) uses.takes_f32 = true;
      if (type == OperandType::f32 || (!narrows && is_sensitive_to(node, op, i))) {
        uses = {.takes_f32 = true, .sensitive = true};
      }
    }
  }

  /// Whether 16 bits would take a bound such as 1 - 1e-6 for the integer that it is meant to
  /// exclude.
  [[nodiscard]] bool is_nearly_whole(double bound) const {
    const double gap = std::abs(bound - std::round(bound));
    return gap > 0 && gap <= std::abs(bound) * (target_ == DType::f16 ? 0x1p-11 : 0x1p-8);
  }

  [[nodiscard]] bool computes_in_f32(const FlatNode& node, Role role) const {
    if (role == Role::opaque) return false;
    if (node.op.name == ops::Bitcast::name) return true;
    if (role == Role::gemm) return is_f32_gemm(node);
    const auto overflows = [&](ValueId id) { return wants_f32(id) && ranges_[id].needs_f32(); };
    if (role == Role::norm) return overflows(node.inputs[0]);
    if (only_moves(node, role)) {
      const bool adds_values = role == Role::select || node.op.name == ops::Pad::name ||
                               node.op.name == ops::Scatter::name;
      const auto has_f32 = [&](ValueId id) {
        return is_weight(id) || (is_float_tensor(id) && dtypes_[id] == DType::f32);
      };
      return result_wants_f32(node) && (adds_values || std::ranges::any_of(node.inputs, has_f32));
    }
    // Arithmetic on constants is done once, so it may as well round once.
    if (result_wants_f32(node) || (!node.inputs.empty() && ranges_[node.outputs[0]].constant)) {
      return true;
    }
    return std::ranges::any_of(node.inputs, [&](ValueId id) {
      if (id == no_value) return false;
      // A mask that arrives in 16 bits is compared with the extreme of that type.
      if (role == Role::predicate && ranges_[id].extreme && ranges_[id].uniform) return false;
      if (role == Role::predicate && is_nearly_whole(ranges_[id].uniform.value_or(0))) return true;
      // An operand that is in f32 for this node's sake must not be narrowed on the way.
      const bool is_f32 = is_weight(id) || (is_float_tensor(id) && dtypes_[id] == DType::f32);
      return overflows(id) || (is_f32 && wants_f32(id));
    });
  }

  void require_fit(ValueId id, bool allows_masks) const {
    const std::optional<Oversized>& oversized = ranges_[id].oversized;
    if (!oversized || (allows_masks && oversized->is_mask)) return;
    refuse_weight(graph_.values[oversized->weight].name, ranges_[oversized->weight].magnitude,
                  target_);
  }

  DType operand_dtype(const FlatNode& node, Role role, std::size_t i, DType own) {
    const ValueId id = node.inputs[i];
    if (!is_float_tensor(id)) return id == no_value ? own : dtypes_[id];
    const OperandType type = operand_type(node, i);
    DType dtype = type == OperandType::f32 ? DType::f32 : own;
    if (type == OperandType::any) {
      dtype = !is_weight(id) ? dtypes_[id] : wants_f32(id) ? DType::f32 : own;
      if (role == Role::opaque && !wants_f32(id) && node.op.name != ops::Cast::name)
        dtype = target_;
    }
    const bool is_variance = node.op.name == ops::BatchNorm::name && i == 2;
    const bool is_norm_weight = role == Role::norm && i > 0 && !is_variance;
    const bool stays_narrow = role == Role::opaque && dtype != DType::f32;
    if (role == Role::gemm || is_norm_weight || stays_narrow) {
      require_fit(id, !ranges_[id].constant);
    }
    if (is_weight(id) && dtype == DType::f32) weights_.keep_in_f32(graph_.values[id].tensor);
    return dtype;
  }

  NodeTypes assign(std::size_t index) {
    const FlatNode& node = graph_.nodes[index];
    if (node.entry == nullptr) {
      const DType dtype = graph_.outputs[node.output].type.dtype;
      if (dtype == target_) require_fit(node.inputs[0], true);
      return {dtype, {dtype}};
    }
    const Role role = subject_.traits(index).role;
    NodeTypes types{computes_in_f32(node, role) ? DType::f32 : target_};
    std::vector<ValueType> operands(node.inputs.size());
    std::vector<Inference::Operand> views = graph_.operands(node);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      types.operands.push_back(operand_dtype(node, role, i, types.dtype));
      if (views[i].type == nullptr) continue;
      operands[i] = {types.operands[i], views[i].type->shape};
      views[i].type = &operands[i];
    }
    if (node.control) {
      for (const ValueId id : node.outputs) {
        if (is_float(id)) dtypes_[id] = DType::f32;
        types.results.push_back(dtypes_[id]);
      }
      return types;
    }
    const auto results = at_place([&] { return node.path; },
                                  [&] {
                                    const Op op = with_dtype(node.op, types.dtype);
                                    return infer_types(node.entry->def, op, views);
                                  });
    for (std::size_t i = 0; i < results.size(); ++i) {
      types.results.push_back(results[i].dtype);
      const bool is_rescaled = subject_.headroom.contains(node.outputs[i]);
      dtypes_[node.outputs[i]] = is_rescaled ? DType::f32 : results[i].dtype;
    }
    return types;
  }

  const Subject& subject_;
  const FlatGraph& graph_;
  std::span<const Range> ranges_;
  Weights& weights_;
  DType target_;
  std::vector<Uses> uses_;
  std::vector<DType> dtypes_;  ///< Of each value so far. A weight's is settled only at the end.
};

}  // namespace

Op with_dtype(Op op, DType dtype) {
  for (Param& param : op.params) {
    auto* own = std::get_if<DType>(&param.value);
    if (own != nullptr && is_convertible(*own)) *own = dtype;
  }
  return op;
}

std::vector<NodeTypes> assign_types(const Subject& subject, std::span<const Range> ranges,
                                    Weights& weights) {
  return Assignment(subject, ranges, weights).run();
}

}  // namespace runner::precision
