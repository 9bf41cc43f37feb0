// Turns the parts of attention's mask that compare positions into `is_causal` and `sliding_window`,
// with which the kernels skip whole tiles. What remains is usually a mask of padding keys.
#include <array>
#include <cmath>

#include "runner/ops.h"
#include "src/passes/matcher/rule.h"
#include "src/passes/simplify/views.h"

namespace runner::rewrite {
namespace {

constexpr int most_depth = 8;

/// An integer tensor whose element is `offset` plus a multiple of its index along each axis.
struct Affine {
  struct Axis {
    std::int64_t step = 0;
    Dim size = 1;  ///< Only if there is a step.
  };
  std::array<Axis, max_rank> axes{};  ///< From the last.
  Dim offset = 0;
};

/// a + sign * b, for a sign of 1 or -1.
std::optional<Affine> combined(std::optional<Affine> a, const std::optional<Affine>& b, int sign) {
  if (!a || !b) return std::nullopt;
  a->offset = a->offset + sign * b->offset;
  for (std::size_t i = 0; i < max_rank; ++i) {
    const auto& [step, size] = b->axes[i];
    if (step == 0) continue;
    if (a->axes[i].step != 0 && a->axes[i].size != size) return std::nullopt;
    a->axes[i] = {a->axes[i].step + sign * step, size};
  }
  return a;
}

/// The axes of `shape` whose size is not 1, counted from the last.
std::vector<std::size_t> long_axes(const Dims& shape) {
  std::vector<std::size_t> axes;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[shape.size() - 1 - i] != 1) axes.push_back(i);
  }
  return axes;
}

std::optional<Affine> through_view(const Editor& graph, const FlatNode& view,
                                   const Affine& source) {
  if (view.op.name == ops::Expand::name) return source;
  const Dims from = graph.shape(view.inputs[0]);
  const Dims to = graph.shape(view.outputs[0]);
  Affine result{.offset = source.offset};
  if (const auto order = permutation_of(graph, view)) {
    for (std::size_t i = 0; i < to.size(); ++i) {
      result.axes[to.size() - 1 - i] = source.axes[to.size() - 1 - (*order)[i]];
    }
    return result;
  }
  const auto before = long_axes(from);
  const auto after = long_axes(to);
  const bool reshapes = view.op.name == ops::Reshape::name || view.op.name == ops::Unsqueeze::name;
  if (!reshapes || before.size() != after.size()) return std::nullopt;
  for (std::size_t i = 0; i < before.size(); ++i) {
    if (from[from.size() - 1 - before[i]] != to[to.size() - 1 - after[i]]) return std::nullopt;
    result.axes[after[i]] = source.axes[before[i]];
  }
  return result;
}

std::optional<Affine> affine_of(Editor& graph, ValueId id, int depth = 0) {
  constexpr double most_offset = 0x1p40;
  if (graph.dtype(id) != DType::i64 || depth > most_depth) return std::nullopt;
  if (const auto number = graph.number(id); number && std::abs(*number) < most_offset) {
    return Affine{.offset = static_cast<std::int64_t>(*number)};
  }
  const FlatNode* node = graph.producer(id);
  if (node == nullptr) return std::nullopt;
  const auto operand = [&](std::size_t i) { return affine_of(graph, node->inputs[i], depth + 1); };
  if (node->op.name == ops::Arange::name) {
    const auto range = node->op.as<ops::Arange>();
    const bool is_huge =
        range.start.is_static() && std::abs(static_cast<double>(range.start.value())) > most_offset;
    if ((range.step != 1 && range.step != -1) || is_huge) return std::nullopt;
    Affine result{.offset = range.start};
    if (graph.shape(id)[0] != 1) result.axes[0] = {range.step, graph.shape(id)[0]};
    return result;
  }
  if (node->op == ops::Add{}) return combined(operand(0), operand(1), 1);
  if (node->op == ops::Sub{}) return combined(operand(0), operand(1), -1);
  if (node->op.name == ops::Neg::name) return combined(Affine{}, operand(0), -1);
  const auto source = node->entry->def.view ? operand(0) : std::nullopt;
  return source ? through_view(graph, *node, *source) : std::nullopt;
}

/// A mask, as conditions that must all hold for a query to see a key.
class Conditions {
 public:
  Conditions(Match& match, ops::Attention op)
      : attention(op),
        match_(match),
        tokens_(match.graph.shape(match.root.inputs[0])[2]),
        slots_(match.graph.shape(match.root.inputs[1])[2]) {}

  void split(ValueId id, bool truth, int depth = 0) {
    const FlatNode* node = depth < most_depth ? match_.graph.producer(id) : nullptr;
    const std::string_view op = node != nullptr ? std::string_view(node->op.name) : "";
    const bool of_truths =
        node != nullptr && std::ranges::all_of(node->inputs, [&](ValueId input) {
          return input != no_value && match_.graph.dtype(input) == DType::boolean;
        });
    if (of_truths &&
        (op == ops::Expand::name || op == (truth ? ops::LogicalAnd::name : ops::LogicalOr::name))) {
      for (const ValueId input : node->inputs) split(input, truth, depth + 1);
    } else if (of_truths && op == ops::LogicalNot::name) {
      split(node->inputs[0], !truth, depth + 1);
    } else if (node == nullptr || !take_bound(*node, truth)) {
      others_.emplace_back(id, truth);
    }
  }

  /// Settles the op's parameters. Returns whether they took over any condition.
  bool settle() {
    const bool found = is_causal_ || (window_ && attention.is_causal);
    attention.is_causal = attention.is_causal || is_causal_;
    if (window_ && attention.is_causal) {
      attention.sliding_window = std::min(*window_, attention.sliding_window.value_or(*window_));
    } else {
      others_.insert(others_.end(), window_parts_.begin(), window_parts_.end());
    }
    return found;
  }

  /// Whether every query sees a key, namely its own.
  [[nodiscard]] bool hides_no_row() const { return others_.empty() && tokens_ == slots_; }

  ValueId remainder() {
    ValueId all = no_value;
    for (const auto& [id, truth] : others_) {
      const ValueId part = truth ? id : match_.add(ops::LogicalNot{}, {id});
      all = all == no_value ? part : match_.add(ops::LogicalAnd{}, {all, part});
    }
    return all;
  }

  ops::Attention attention;

 private:
  /// Whether the comparison bounds the distance between a key and a query as attention can.
  bool take_bound(const FlatNode& node, bool truth) {
    const std::string& op = node.op.name;
    const bool is_less = op == ops::Lt::name || op == ops::Le::name;
    if (!is_less && op != ops::Gt::name && op != ops::Ge::name) return false;
    // The condition as `difference <= 0`.
    const std::size_t first = is_less == truth ? 0 : 1;
    auto difference = combined(affine_of(match_.graph, node.inputs[first]),
                               affine_of(match_.graph, node.inputs[1 - first]), -1);
    if (!difference) return false;
    const bool is_strict = (op == ops::Lt::name || op == ops::Gt::name) == truth;
    const Dim offset = difference->offset + (is_strict ? 1 : 0);
    const auto& axes = difference->axes;
    if (std::abs(axes[0].step) != 1 || axes[1].step != -axes[0].step || axes[0].size != slots_ ||
        axes[1].size != tokens_ || std::any_of(axes.begin() + 2, axes.end(), [](const auto& axis) {
          return axis.step != 0;
        })) {
      return false;
    }
    // Query i is at the position of key i + slots - tokens.
    if (axes[0].step == 1) {
      const bool is_causal = offset == tokens_ - slots_;
      is_causal_ = is_causal_ || is_causal;
      return is_causal;
    }
    const Dim window = slots_ - tokens_ - offset + 1;
    if (!window.is_static() || window.value() < 1) return false;
    window_ = std::min(window.value(), window_.value_or(window.value()));
    window_parts_.emplace_back(node.outputs[0], truth);
    return true;
  }

  Match& match_;
  Dim tokens_;
  Dim slots_;
  bool is_causal_ = false;
  std::optional<std::int64_t> window_;
  std::vector<std::pair<ValueId, bool>> window_parts_;
  std::vector<std::pair<ValueId, bool>> others_;
};

ValueId with_plainer_mask(Match& match) {
  // With lengths, the causal mask is aligned to those.
  if (match["kv_lengths"] != no_value || match["query_lengths"] != no_value) return no_value;
  const std::optional<double> fill = match.number("fill");
  const bool is_additive = fill.has_value();
  if (is_additive ? !(*fill <= -1e4) : match.graph.dtype(match["visible"]) != DType::boolean) {
    return no_value;
  }
  Conditions conditions(match, match.root.op.as<ops::Attention>());
  const bool truth = match["hidden"] == no_value;
  conditions.split(truth ? match["visible"] : match["hidden"], truth);
  const bool found = conditions.settle();
  // A row that a finite number hides whole still gets weights, which a bool mask would not give it.
  if (is_additive ? std::isfinite(*fill) && !conditions.hides_no_row() : !found) return no_value;
  std::vector<ValueId> inputs = match.root.inputs;
  inputs.back() = conditions.remainder();
  return match.add_main(conditions.attention, inputs);
}

const RuleSet rules([] {
  const Pattern additive =
      either({exactly(ops::Where::name, {any("visible"), near(0), number("fill")}),
              exactly(ops::Where::name, {any("hidden"), number("fill"), near(0)})});
  const Pattern mask = either({additive, exactly(ops::Expand::name, {additive}), any("visible")});
  const auto has_mask = [](Match&, const FlatNode& node) { return node.inputs.size() == 6; };
  return Rules{{.roots = {ops::Attention::name},
                .pattern = exactly(ops::Attention::name,
                                   {any("query"), any("key"), any("value"), any("kv_lengths"),
                                    any("query_lengths"), mask},
                                   has_mask),
                .replace = with_plainer_mask,
                .shares = true}};
});

}  // namespace
}  // namespace runner::rewrite
