// Turns the parts of attention's mask that compare positions into `is_causal` and `sliding_window`,
// with which the kernels skip whole tiles. What remains is usually a mask of padding keys.
#include <algorithm>
#include <cmath>

#include "runner/ops.h"
#include "src/passes/matcher/rule.h"
#include "src/passes/matcher/views.h"
#include "src/passes/recognise/hidden_scores.h"
#include "src/passes/recognise/mask_parts.h"

namespace runner::rewrite {
namespace {

constexpr int most_depth = 8;

/// Whether the node only puts axes of size 1 in front, as broadcasting would.
bool only_adds_axes(Match& match, const FlatNode& node) {
  if (node.op.name != ops::Reshape::name && node.op.name != ops::Unsqueeze::name) return false;
  Dims from = match.graph.shape(node.inputs[0]);
  const Dims to = match.graph.shape(node.outputs[0]);
  if (from.size() < to.size()) from.insert(from.begin(), to.size() - from.size(), 1);
  return from == to;
}

/// For a constant that is `truth` just within a band around its diagonal: the band's two edges.
std::vector<Formula> edges_of_band(const Editor& graph, ValueId id, bool truth) {
  const std::optional<Tensor> host = graph.contents(id, std::int64_t{1} << 26);
  if (!host || host->shape().size() < 2 || host->numel() == 0) return {};
  const std::int64_t size = host->shape().back();
  if (host->numel() != size * size || host->shape()[host->shape().size() - 2] != size) return {};
  const auto is_set = [&](std::int64_t row, std::int64_t column) {
    return (static_cast<const std::uint8_t*>(host->data())[row * size + column] != 0) == truth;
  };
  std::int64_t ahead = -1;
  std::int64_t behind = -1;
  while (ahead + 1 < size && is_set(0, ahead + 1)) ++ahead;
  while (behind + 1 < size && is_set(behind + 1, 0)) ++behind;
  for (std::int64_t row = 0; row < size; ++row) {
    for (std::int64_t column = 0; column < size; ++column) {
      if (is_set(row, column) != (column <= row + ahead && column >= row - behind)) return {};
    }
  }
  const Formula distance{{size, size}, 0, {-1, 1}};
  return {distance.scaled(-1, ahead), distance.scaled(1, behind)};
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
    if (of_truths && (op == ops::Expand::name || only_adds_axes(match_, *node) ||
                      op == (truth ? ops::LogicalAnd::name : ops::LogicalOr::name))) {
      for (const ValueId input : node->inputs) split(input, truth, depth + 1);
    } else if (of_truths && op == ops::LogicalNot::name) {
      split(node->inputs[0], !truth, depth + 1);
    } else if (!take_bound(id, truth)) {
      others_.emplace_back(id, truth);
    }
  }

  /// Settles the op's parameters. Returns whether they took over any condition.
  bool settle() {
    const bool is_causal = ahead_ == 0;
    attention.is_causal = attention.is_causal || is_causal;
    // Without `is_causal`, a window reaches equally far to both sides.
    const bool has_window = behind_ && (attention.is_causal || ahead_ == behind_);
    if (has_window)
      attention.sliding_window =
          std::min(*behind_ + 1, attention.sliding_window.value_or(INT64_MAX));
    for (const Bound& bound : bounds_) {
      if (!has_window && (bound.looks_behind || !attention.is_causal))
        others_.emplace_back(bound.id, bound.truth);
    }
    return is_causal || has_window;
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
  /// A condition that bounds how far a key may lie from its query.
  struct Bound {
    ValueId id;
    bool truth;
    bool looks_behind;
  };

  /// The condition as formulas that must not be negative. `abs(d) <= c` takes two.
  std::vector<Formula> formulas_of(ValueId id, bool truth) {
    Editor& graph = match_.graph;
    if (const std::optional<Formula> formula = graph.formulas.of(id))
      return {truth ? *formula : formula->negated()};
    const FlatNode* node = graph.producer(id);
    if (node == nullptr) return edges_of_band(graph, id, truth);
    const bool is_strict = node->op.name == (truth ? ops::Lt::name : ops::Ge::name);
    if (!is_strict && node->op.name != (truth ? ops::Le::name : ops::Gt::name)) return {};
    const FlatNode* distance = graph.producer(node->inputs[0], ops::Abs::name);
    const auto signed_distance = distance ? graph.formulas.of(distance->inputs[0]) : std::nullopt;
    const double limit = graph.number(node->inputs[1]).value_or(-1) - (is_strict ? 1 : 0);
    if (!signed_distance || !(limit >= 0 && limit < 1 << 24) || limit != std::floor(limit))
      return {};
    const auto most = static_cast<std::int64_t>(limit);
    return {signed_distance->scaled(-1, most), signed_distance->scaled(1, most)};
  }

  /// Whether the formula bounds how far a key lies behind its query, or else ahead, and how far.
  [[nodiscard]] std::optional<std::pair<bool, std::int64_t>> distance_of(
      const Formula& formula) const {
    const std::size_t keys = formula.shape.size() - 1;
    if (formula.shape.size() < 2 || formula.varying_axes() != std::vector{keys - 1, keys} ||
        formula.shape[keys] != slots_ || formula.shape[keys - 1] != tokens_) {
      return {};
    }
    const Dim& step = formula.steps[keys];
    if ((step != 1 && step != -1) || formula.steps[keys - 1] != 0 - step) return {};
    // Query i is at the position of key i + slots - tokens.
    const Dim distance = formula.offset + step * (slots_ - tokens_);
    if (!distance.is_static() || distance.value() < 0 || distance.value() == INT64_MAX) return {};
    return std::pair(step == 1, distance.value());
  }

  /// Whether the condition bounds the distance between a key and a query as attention can.
  bool take_bound(ValueId id, bool truth) {
    std::vector<std::pair<bool, std::int64_t>> distances;
    for (const Formula& formula : formulas_of(id, truth)) {
      const auto distance = distance_of(formula);
      if (!distance) return false;
      distances.push_back(*distance);
    }
    if (distances.empty()) return false;
    Bound& bound = bounds_.emplace_back(Bound{id, truth, false});
    for (const auto& [behind, distance] : distances) {
      std::optional<std::int64_t>& least = behind ? behind_ : ahead_;
      least = std::min(distance, least.value_or(distance));
      bound.looks_behind = bound.looks_behind || behind;
    }
    return true;
  }

  Match& match_;
  Dim tokens_;
  Dim slots_;
  std::optional<std::int64_t> behind_;
  std::optional<std::int64_t> ahead_;
  std::vector<Bound> bounds_;
  std::vector<std::pair<ValueId, bool>> others_;
};

/// A row that a huge finite number hides whole gets the mean of the values. Putting that in
/// afterwards costs less than the tiles that a narrow window skips.
ValueId with_means_for_hidden_rows(Match& match, Conditions& conditions, ValueId shown,
                                   bool truth) {
  Editor& graph = match.graph;
  const Dims keys = graph.shape(match["value"]);
  const std::optional<std::int64_t> window = conditions.attention.sliding_window;
  if (!window || match.root.op.as<ops::Attention>().sliding_window ||
      match.root.op.as<ops::Attention>().is_causal || keys[1] != graph.shape(match["query"])[1] ||
      (keys[2].is_static() && keys[2].value() < 4 * *window)) {
    return no_value;
  }
  std::vector<ValueId> inputs = match.root.inputs;
  inputs.back() = conditions.remainder();
  const ValueId windowed = match.add_main(conditions.attention, inputs);
  const ValueId seen = truth ? shown : match.add(ops::LogicalNot{}, {shown});
  // As floats, the mask and its reduction become generated kernels, and often a single one.
  const ValueId most =
      match.add(ops::Amax{std::vector<std::int64_t>{-1}, true}, {match.cast(seen, DType::f16)});
  const ValueId mean = match.add(ops::Mean{std::vector<std::int64_t>{2}, true}, {match["value"]});
  return match.add(ops::Where{}, {match.add(ops::Cast{DType::boolean}, {most}), windowed, mean});
}

ValueId with_plainer_mask(Match& match) {
  // With lengths, the causal mask is aligned to those.
  if (match["kv_lengths"] != no_value || match["query_lengths"] != no_value) return no_value;
  const std::optional<double> fill = match.number("fill");
  const bool is_additive = fill.has_value();
  if (is_additive ? !(*fill <= most_hidden_score)
                  : match.graph.dtype(match["visible"]) != DType::boolean) {
    return no_value;
  }
  Conditions conditions(match, match.root.op.as<ops::Attention>());
  const bool truth = match["hidden"] == no_value;
  const ValueId condition = truth ? match["visible"] : match["hidden"];
  conditions.split(condition, truth);
  const bool found = conditions.settle();
  // A row that a finite number hides whole still gets weights, which a bool mask would not give it.
  if (is_additive && std::isfinite(*fill) && !conditions.hides_no_row()) {
    const bool absorbs =
        *fill <= absorbing_bias && match.graph.dtype(match.root.inputs.back()) != DType::f16;
    return absorbs ? with_means_for_hidden_rows(match, conditions, condition, truth) : no_value;
  }
  if (!is_additive && !found) return no_value;
  std::vector<ValueId> inputs = match.root.inputs;
  inputs.back() = conditions.remainder();
  return match.add_main(conditions.attention, inputs);
}

/// Drops a mask that hides nothing, and an `expand` of any other.
ValueId with_smaller_mask(Match& match) {
  std::vector<ValueId> inputs = match.root.inputs;
  if (inputs.size() != 6) return no_value;
  ValueId& mask = inputs.back();
  const double neutral = match.graph.dtype(mask) == DType::boolean ? 1 : 0;
  mask = match.graph.formulas.uniform(mask) == neutral ? no_value : unexpanded(match, mask);
  return inputs == match.root.inputs ? no_value : match.add_main(match.root.op, inputs);
}

const RuleSet rules([] {
  const Pattern additive = either({op(ops::Where::name, {any("visible"), near(0), number("fill")}),
                                   op(ops::Where::name, {any("hidden"), number("fill"), near(0)})});
  const Pattern mask = either({additive, reshaped(additive, only_adds_axes), any("visible")});
  const auto has_mask = [](Match&, const FlatNode& node) { return node.inputs.size() == 6; };
  return Rules{{.roots = {ops::Attention::name},
                .pattern = exactly(ops::Attention::name,
                                   {any("query"), any("key"), any("value"), any("kv_lengths"),
                                    any("query_lengths"), mask},
                                   has_mask),
                .replace = with_plainer_mask,
                .shares = true},
               {.roots = {ops::Attention::name}, .replace = with_smaller_mask},
               {.roots = {ops::Attention::name}, .replace = with_periodic_mask},
               {.roots = {ops::Attention::name}, .replace = with_two_masks}};
});

}  // namespace
}  // namespace runner::rewrite
