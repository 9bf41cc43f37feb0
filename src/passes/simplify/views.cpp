// Removes views that change nothing, and joins those that follow each other.
#include <algorithm>
#include <numeric>

#include "runner/ops.h"
#include "src/passes/matcher/rule.h"
#include "src/passes/matcher/views.h"

namespace runner::rewrite {
namespace {

ValueId without_idle_view(Match& match) {
  const ValueId source = match.root.inputs[0];
  const auto order = permutation_of(match.graph, match.root);
  return !order || std::ranges::is_sorted(*order) ? source : no_value;
}

ValueId without_idle_cut(Match& match) {
  const std::optional<Cut> cut = cut_of(match.graph, match.root);
  return cut && cut->start == 0 && cut->step == 1 ? match.root.inputs[0] : no_value;
}

ValueId joined_permutes(Match& match) {
  const FlatNode* first = match.graph.producer(match.root.inputs[0]);
  const auto inner = first != nullptr ? permutation_of(match.graph, *first) : std::nullopt;
  auto order = permutation_of(match.graph, match.root);
  if (!inner || !order) return no_value;
  for (std::int64_t& axis : *order) axis = (*inner)[axis];
  if (std::ranges::is_sorted(*order)) return first->inputs[0];
  return match.add_main(ops::Permute{*order}, {first->inputs[0]});
}

ValueId joined_reshapes(Match& match) {
  const Dims shape = match.graph.shape(match.result());
  if (match.graph.shape(match["x"]) == shape) return match["x"];
  // If the first one copies, its other readers need that copy anyway.
  if (match.graph.uses(match.root.inputs[0]) > 1) return no_value;
  return match.add_main(ops::Reshape{shape}, {match["x"]});
}

/// A stack of matrices that is flattened only to be transposed would have to be copied.
ValueId unflattened_transpose(Match& match) {
  const FlatNode* swap = match.graph.producer(match.root.inputs[0]);
  if (swap == nullptr || permutation_of(match.graph, *swap) != std::vector<std::int64_t>{0, 2, 1})
    return no_value;
  const FlatNode* merge = match.graph.producer(swap->inputs[0], ops::Reshape::name);
  if (merge == nullptr) return no_value;
  const auto matrix = [&](ValueId id) {
    const Dims shape = match.graph.shape(id);
    return shape.size() < 4 ? Dims{} : Dims(shape.end() - 2, shape.end());
  };
  const Dims flat = match.graph.shape(swap->inputs[0]);
  if (matrix(merge->inputs[0]) != Dims{flat[1], flat[2]} ||
      matrix(match.result()) != Dims{flat[2], flat[1]}) {
    return no_value;
  }
  return match.reshape(match.add_main(ops::Transpose{}, {merge->inputs[0]}),
                       match.graph.shape(match.result()));
}

/// An outer product that is transposed, as rope's angles are, is made in that order to begin with.
ValueId untransposed_outer_product(Match& match) {
  const std::int64_t rank = match.graph.rank(match.result());
  if (rank < 2 || match.graph.rank(match["a"]) < 2 || match.graph.rank(match["b"]) < 2 ||
      match.graph.shape(match["a"]).back() != 1 ||
      match.graph.shape(match["b"])[match.graph.rank(match["b"]) - 2] != 1) {
    return no_value;
  }
  std::vector<std::int64_t> swapped(rank);
  std::iota(swapped.begin(), swapped.end(), 0);
  std::swap(swapped[rank - 2], swapped[rank - 1]);
  if (permutation_of(match.graph, match.root) != swapped) return no_value;
  const auto turned = [&](ValueId id) {
    Dims shape = match.graph.shape(id);
    std::iter_swap(shape.end() - 2, shape.end() - 1);
    return match.reshape(id, shape);
  };
  return match.add_main(ops::Mul{}, {turned(match["a"]), turned(match["b"])});
}

/// Some models flatten their tokens around each linear, which hides it from the fusions.
ValueId unflattened_linear(Match& match) {
  Dims rows = match.graph.shape(match.result());
  const FlatNode& linear = match.node("linear");
  const Dims weight = match.graph.shape(linear.inputs[1]);
  if (rows.empty() || rows.back() != weight[0] || match.root.inputs[0] != match["linear"])
    return no_value;
  rows.back() = weight[1];
  // Heads are often merged in the same reshape. Other reshapes may be shared with sibling linears.
  const bool merges_heads = match.graph.rank(linear.inputs[0]) == 2 &&
                            match.graph.rank(match["x"]) == std::ssize(rows) + 1;
  if (!merges_heads && rows != match.graph.shape(match["x"])) return no_value;
  return match.add_main(linear.op,
                        {match.reshape(match["x"], rows), match["weight"], match["bias"]}, &linear);
}

/// An activation moves before the views between it and a GEMM or a convolution, whose epilogue it
/// can then be.
ValueId activation_before_views(Match& match) {
  const Rearranged viewed(match, match.root.inputs[0]);
  const FlatNode* source = match.graph.producer(viewed.source);
  if (viewed.views.empty() || source == nullptr || source->entry->traits.role != Role::gemm)
    return no_value;
  const auto is_read_once = [&](const FlatNode* node) {
    return match.graph.uses(node->outputs[0]) == 1;
  };
  if (!is_read_once(source) || !std::ranges::all_of(viewed.views, is_read_once)) return no_value;
  return viewed.repeat(match, match.add_main(match.root.op, {viewed.source}));
}

const RuleSet rules([] {
  const Pattern flattened = exactly(ops::Reshape::name, {any("x")});
  const Pattern linear = exactly(ops::Linear::name, {flattened, any("weight"), any("bias")});
  return Rules{
      {.roots = {ops::Reshape::name, ops::Expand::name, ops::Permute::name, ops::Transpose::name},
       .replace = without_idle_view},
      {.roots = {ops::Permute::name, ops::Transpose::name}, .replace = joined_permutes},
      {.roots = {ops::Reshape::name},
       .pattern = exactly(ops::Reshape::name, {exactly(ops::Reshape::name, {any("x")})}),
       .replace = joined_reshapes},
      {.roots = {ops::Reshape::name}, .replace = unflattened_transpose},
      {.roots = {ops::Permute::name, ops::Transpose::name},
       .needs = ops::Matmul::name,
       .pattern = root_with({exactly(ops::Matmul::name, {any("a"), any("b")})}),
       .replace = untransposed_outer_product},
      {.roots = {ops::Narrow::name, ops::Slice::name}, .replace = without_idle_cut},
      {.roots = {ops::Reshape::name},
       .needs = ops::Linear::name,
       .pattern = root_with({named("linear", linear)}),
       .replace = unflattened_linear},
      {.roots = {ops::Relu::name, ops::Silu::name, ops::Gelu::name, ops::Hardswish::name},
       .replace = activation_before_views},
  };
});

}  // namespace

}  // namespace runner::rewrite
