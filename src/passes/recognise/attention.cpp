// Recognises attention that is written as a matmul, then scales, a soft cap, biases and masks, a
// softmax and another matmul.
#include <cmath>

#include "runner/ops.h"
#include "src/passes/matcher/rule.h"
#include "src/passes/matcher/views.h"
#include "src/passes/recognise/hidden_scores.h"

namespace runner::rewrite {
namespace {

constexpr std::size_t most_steps = 12;

/// What is done to the scores between the matmul and the softmax.
struct Step {
  const FlatNode* node = nullptr;
  std::size_t scores = 0;  ///< Which operand they are.
};

bool is_step(Match& match, const FlatNode& node, std::size_t scores) {
  const Dims before = match.graph.shape(node.inputs[scores]);
  const Dims after = match.graph.shape(node.outputs[0]);
  const std::string& op = node.op.name;
  if (op == ops::Reshape::name) {
    return before.size() >= 2 && after.size() >= 2 &&
           std::equal(before.end() - 2, before.end(), after.end() - 2);
  }
  if (before != after) return false;
  if (op == ops::Tanh::name) return true;
  if (op == ops::Maximum::name) {
    return match.graph.number(node.inputs[1 - scores]).value_or(0) <= absorbing_bias;
  }
  if (node.op == ops::Add{} || (node.op == ops::Sub{} && scores == 0)) {
    const ValueId bias = node.inputs[1 - scores];
    return match.graph.is_float(bias) && !match.graph.is_literal(bias);
  }
  if (op == ops::Where::name) {
    return scores > 0 &&
           match.graph.number(node.inputs[3 - scores]).value_or(0) <= most_hidden_score;
  }
  if (op != ops::Mul::name && (op != ops::Div::name || scores != 0)) return false;
  const double factor = match.graph.number(node.inputs[1 - scores]).value_or(0);
  return factor > 0 && std::isnormal(factor);
}

/// Walks back from `id` to a matmul, which it returns, and lists the steps from there on.
const FlatNode* find_scores(Match& match, ValueId id, std::vector<Step>& steps, std::size_t depth) {
  const FlatNode* found = nullptr;
  match.try_claims([&] {
    const FlatNode* node = match.graph.producer(match.claim_casts(id));
    if (node == nullptr || depth > most_steps) return false;
    match.claim(*node);
    if (node->op.name == ops::Matmul::name) found = node;
    for (std::size_t i = 0; found == nullptr && i < node->inputs.size(); ++i) {
      if (node->inputs[i] == no_value || !is_step(match, *node, i)) continue;
      found = find_scores(match, node->inputs[i], steps, depth + 1);
      if (found != nullptr) steps.push_back({node, i});
    }
    return found != nullptr;
  });
  return found;
}

/// The steps as one scale, one soft cap and one mask.
class Scoring {
 public:
  Scoring(Match& match, Dims shape) : match_(match), shape_(std::move(shape)) {}

  /// False if attention cannot express the step.
  bool take(const Step& step) {
    const FlatNode& node = *step.node;
    if (node.op.name == ops::Reshape::name) return true;
    if (node.op.name == ops::Where::name) return hide(node, step.scores == 1);
    if (node.op.name == ops::Tanh::name) {
      // The factors from here on make up the soft cap.
      if (inner_scale_ || bias_ != no_value) return false;
      inner_scale_ = std::exchange(scale_, 1);
      return true;
    }
    // It would tell the hidden scores of a row apart.
    if (stands_for_) return false;
    const ValueId other = node.inputs[1 - step.scores];
    if (node.op.name == ops::Maximum::name) {
      if (bias_ == no_value) return false;
      const double bound = number_in(node, 1 - step.scores);
      greatest_fill_ = std::max(greatest_fill_, bound);
      bias_ = match_.add(ops::Maximum{}, {wide(bias_), match_.graph.literal(bound)});
      return true;
    }
    if (node.op.name == ops::Add::name || node.op.name == ops::Sub::name) {
      const ValueId term = unreshaped(match_.graph.unwidened(other), node);
      if (bias_ != no_value) {
        bias_ = match_.add(node.op, {wide(bias_), wide(term)});
      } else {
        bias_ = node.op.name == ops::Add::name ? term : match_.add(ops::Neg{}, {term});
      }
      return true;
    }
    const double factor = match_.graph.number(other).value_or(1);
    scale_ = node.op.name == ops::Mul::name ? scale_ * factor : scale_ / factor;
    greatest_fill_ =
        node.op.name == ops::Mul::name ? greatest_fill_ * factor : greatest_fill_ / factor;
    if (bias_ != no_value) bias_ = match_.add(node.op, {wide(bias_), match_.graph.literal(factor)});
    return greatest_fill_ <= absorbing_bias;
  }

  /// In a type that attention on queries of `dtype` takes.
  ValueId mask(DType dtype) {
    if (bias_ == no_value || match_.graph.dtype(bias_) == dtype) return bias_;
    return match_.cast(bias_, DType::f32);
  }

  /// Nothing if they are out of attention's range.
  [[nodiscard]] std::optional<ops::Attention> parameters() const {
    const double scale = scale_ * inner_scale_.value_or(1);
    if (!std::isnormal(static_cast<float>(scale))) return std::nullopt;
    if (!inner_scale_) return ops::Attention{.scale = scale};
    if (scale_ < 1e-6 || scale_ > 1e6) return std::nullopt;
    return ops::Attention{.scale = scale, .softcap = scale_};
  }

 private:
  ValueId wide(ValueId id) { return match_.cast(id, DType::f32); }

  /// An operand of one element, as the node's result holds it.
  double number_in(const FlatNode& node, std::size_t operand) {
    return rounded(match_.graph.dtype(node.outputs[0]),
                   match_.graph.number(node.inputs[operand]).value_or(0));
  }

  /// A fill is added to the score, not put in its place, so it must be large enough to round the
  /// score away. A smaller one gets a stand-in, which serves only if nothing else is added.
  bool hide(const FlatNode& where, bool keeps_true) {
    double fill = number_in(where, keeps_true ? 2 : 1);
    if (fill > absorbing_bias) {
      if (bias_ != no_value && stands_for_ != fill) return false;
      stands_for_ = std::exchange(fill, absorbing_bias);
    } else if (stands_for_ && std::isfinite(fill)) {
      return false;
    }
    greatest_fill_ = std::max(greatest_fill_, fill);
    const ValueId hidden = match_.graph.literal(fill);
    ValueId kept = bias_ == no_value ? match_.graph.literal(0) : bias_;
    if (bias_ != no_value && std::isfinite(fill)) kept = wide(kept);
    bias_ = match_.add(ops::Where{}, {unreshaped(where.inputs[0], where),
                                      keeps_true ? kept : hidden, keeps_true ? hidden : kept});
    return true;
  }

  /// An operand of `node`, for scores in the matmul's own shape.
  ValueId unreshaped(ValueId id, const FlatNode& node) {
    Dims current = match_.graph.shape(node.outputs[0]);
    if (current == shape_ || match_.graph.rank(id) <= 2) return id;
    const Dims own = match_.graph.shape(id);
    Dims wanted = shape_;
    std::copy(own.end() - 2, own.end(), current.end() - 2);
    std::copy(own.end() - 2, own.end(), wanted.end() - 2);
    return match_.reshape(match_.add(ops::Expand{current}, {id}), wanted);
  }

  Match& match_;
  Dims shape_;
  double scale_ = 1;
  std::optional<double> inner_scale_;  ///< The scale before a tanh, if there is one.
  ValueId bias_ = no_value;
  std::optional<double> stands_for_;  ///< The fill that has a stand-in.
  double greatest_fill_ = -HUGE_VAL;
};

/// Where a GPU has only its fallback kernel for attention, the matmuls are quicker.
bool has_quick_kernel(Backend backend, const Dims& head_sizes) {
  return backend == Backend::cpu || std::ranges::all_of(head_sizes, [](const Dim& size) {
           return size.is_static() && size.value() <= 256;
         });
}

ValueId with_four_axes(Match& match, ValueId id, std::int64_t rank) {
  if (id == no_value || rank == 4) return id;
  Dims shape = match.graph.shape(id);
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  return match.reshape(id, shape);
}

ValueId attention(Match& match) {
  Editor& graph = match.graph;
  std::vector<Step> steps;
  const FlatNode* product = find_scores(match, match["scores"], steps, 0);
  if (product == nullptr || !match.is_exclusive()) return no_value;
  const ValueId query = graph.unwidened(product->inputs[0]);
  const ValueId turned_key = graph.unwidened(product->inputs[1]);
  const ValueId value = match["value"];
  const Dims scores = graph.shape(product->outputs[0]);
  const std::int64_t rank = std::ssize(scores);
  const DType dtype = graph.dtype(query);
  const auto fits = [&](ValueId id) { return graph.rank(id) == rank && graph.dtype(id) == dtype; };
  if (rank < 2 || rank > 4 || !fits(query) || !fits(turned_key) || !fits(value) ||
      graph.shape(match.root.inputs[0]) != scores) {
    return no_value;
  }
  const Dims q = graph.shape(query);
  Dims k = graph.shape(turned_key);
  const Dims v = graph.shape(value);
  std::swap(k[rank - 1], k[rank - 2]);
  const bool heads_fit = rank < 3 || k[rank - 3] == q[rank - 3] || k[rank - 3] == 1;
  if (k.back() != q.back() || q.back() == 0 || !std::equal(k.begin(), k.end() - 1, v.begin()) ||
      !heads_fit || (rank == 4 && k[0] != q[0]) ||
      !has_quick_kernel(graph.backend(), {q.back(), v.back()})) {
    return no_value;
  }

  Scoring scoring(match, scores);
  if (!std::ranges::all_of(steps, [&](const Step& step) { return scoring.take(step); }) ||
      !scoring.parameters()) {
    return no_value;
  }
  const ValueId key = match.add(ops::Transpose{}, {turned_key});
  const ValueId result =
      match.add_main(*scoring.parameters(),
                     {with_four_axes(match, query, rank), with_four_axes(match, key, rank),
                      with_four_axes(match, value, rank), no_value, no_value, scoring.mask(dtype)});
  const ValueType wanted = graph.type(match.result());
  return match.cast(rank == 4 ? result : match.reshape(result, wanted.shape), wanted.dtype);
}

/// The op subtracts each row's maximum itself.
ValueId unshifted_softmax(Match& match) {
  Dims rows = match.graph.shape(match["x"]);
  rows.back() = 1;
  if (match.graph.shape(match["greatest"]) != rows) return no_value;
  return match.add_main(match.root.op, {match.cast(match["x"], match.graph.dtype(match.result()))});
}

const RuleSet rules([] {
  const Pattern greatest = named("greatest", op(ops::Amax::name, {value("x")}, is_over_last_axis));
  const Pattern plain =
      named("weights", op(ops::Softmax::name, {any("scores")}, is_over_last_axis));
  // PyTorch's ONNX files give zeros in this way to a query that sees no key.
  const Pattern is_nan = op(ops::Ne::name, {plain, plain});
  const Pattern weights = either({plain, op(ops::Where::name, {is_nan, near(0), plain})});
  const auto keeps_rows = [](Match& match, const FlatNode& node) {
    return is_step(match, node, 0);
  };
  return Rules{
      {.roots = {ops::Softmax::name},
       .needs = ops::Amax::name,
       .pattern = exactly(ops::Softmax::name, {minus(value("x"), greatest)}, is_over_last_axis),
       .replace = unshifted_softmax},
      {.roots = {ops::Matmul::name},
       .needs = ops::Softmax::name,
       .pattern = exactly(
           ops::Matmul::name,
           {either({weights, op(ops::Reshape::name, {weights}, keeps_rows)}), value("value")}),
       .replace = attention},
  };
});

}  // namespace
}  // namespace runner::rewrite
