// A mixture of experts. The top-k of its router takes in the softmax and the normalisation around
// it, and then the linear and the norm before it. The last layer of its experts takes in their
// weighted sum and the residual.
#include "src/ops/fused/experts.h"

#include "runner/ops.h"
#include "src/passes/fuse/steps.h"
#include "src/passes/fuse/view_trace.h"
#include "src/passes/matcher/rule.h"
#include "src/passes/matcher/views.h"

namespace runner::rewrite {
namespace {

using At = ops::ExpertsAt;

bool is_topk(Match& match, const FlatNode& node) {
  return (node.op.name == ops::Topk::name || node.op.name == ops::Routing::name) &&
         !node.dynamic_params && match.graph.is_float(node.inputs[0]) &&
         is_over_last_axis(match, node);
}

/// One that nothing has followed yet.
bool is_open_topk(Match& match, const FlatNode& node) {
  const auto steps = node.op.as<ops::Routing>();
  return is_topk(match, node) && !steps.softmax_after && !steps.normalises;
}

Op routing(const FlatNode& topk, const ops::Routing& steps) {
  return ops::with_params(ops::with_params(Op(std::string(ops::Routing::name)), topk.op), steps);
}

/// A softmax in 16 bits is left alone, since its rounding decides between nearly equal scores.
std::optional<Fused> with_softmax_before(Match& match) {
  if (!is_topk(match, match.root) || match.graph.dtype(match.result()) != DType::f32) return {};
  ValueId scores = match["scores"];
  const FlatNode* cast = match.graph.producer(scores, ops::Cast::name);
  if (cast != nullptr && match.graph.is_float(cast->inputs[0]) && match.graph.uses(scores) == 1) {
    match.claim(*cast);
    scores = cast->inputs[0];
  }
  return Fused{routing(match.root, {.softmax_before = true}), {scores}};
}

/// The root as one more step on the values of the matched top-k.
std::optional<Fused> with_step_after(Match& match) {
  const FlatNode& topk = match.node("values");
  if (match["values"] != topk.outputs[0] || !match.graph.is_float(match.result())) return {};
  auto steps = topk.op.as<ops::Routing>();
  steps.softmax_after = steps.softmax_after || match.root.op.name == ops::Softmax::name;
  steps.normalises = steps.normalises || match.root.op.name == ops::Div::name;
  return Fused{.op = routing(topk, steps),
               .inputs = topk.inputs,
               .outputs = {match.result(), topk.outputs[1]},
               .extends = true};
}

std::optional<Fused> with_linear(Match& match) {
  Op op = match.root.op;
  op.name = ops::Router::name;
  return Fused{std::move(op), match.node("scores").inputs, match.root.outputs};
}

/// The experts read the normalised input too, so it remains a result.
std::optional<Fused> with_norm(Match& match) {
  const ValueId input = match.root.inputs[0];
  const auto trace = claim_views(match, input);
  if (!trace || trace->source->op.name != ops::RmsNorm::name || !trace->desc.is_contiguous() ||
      trace->desc.numel() != trace->whole.numel() ||
      trace->desc.shape.back() != trace->whole.shape.back() ||
      match.root.op.as<ops::FusedLinear>().norm_eps) {
    return {};
  }
  const std::optional<double> eps = row_norm_eps(match.graph, *trace->source);
  if (!eps || operand(*trace->source, 1) == no_value) return {};
  Fused fused{ops::with_params(match.root.op, Op("", {{"norm_eps", *eps}})), match.root.inputs,
              match.root.outputs, match.root.path};
  fused.inputs.resize(ops::At::norm_weight + 1, no_value);
  fused.inputs[ops::At::input] = trace->source->inputs[0];
  fused.inputs[ops::At::norm_weight] = trace->source->inputs[1];
  const ValueId normed = match.graph.uses(input) > 1 ? input : trace->source->outputs[0];
  if (match.graph.uses(normed) > 1) fused.outputs.push_back(normed);
  return fused;
}

bool sums_choices(Match& match, const FlatNode& node) {
  const auto [axes, keepdim] = node.op.as<ops::Sum>();
  return match.graph.rank(node.inputs[0]) == 3 && !keepdim && axes && axes->size() == 1 &&
         (axes->front() == 1 || axes->front() == -2);
}

std::optional<Fused> with_sum(Match& match) {
  const ValueId results = match.claim_casts(match["results"]);
  const FlatNode* experts = match.graph.producer(results, ops::ExpertLinear::name);
  if (experts == nullptr || !match.graph.is_float(match["shares"])) return {};
  Dims each = match.graph.shape(results);
  each.back() = 1;
  if (match.graph.shape(match["shares"]) != each) return {};
  match.claim(*experts);
  Fused fused{ops::with_params(Op(std::string(ops::FusedExperts::name)), experts->op),
              experts->inputs};
  fused.inputs.resize(At::residual + 1, no_value);
  fused.inputs[At::shares] = match["shares"];
  return fused;
}

bool is_open_sum(Match& /*match*/, const FlatNode& node) {
  return node.op.name == ops::FusedExperts::name && operand(node, At::shares) != no_value &&
         operand(node, At::residual) == no_value;
}

/// A sum in f32 is cast back to the experts' type.
std::optional<Fused> with_cast(Match& match) {
  const FlatNode& sum = match.node("sum");
  if (match.graph.dtype(match.result()) != match.graph.dtype(sum.inputs[At::input])) return {};
  return Fused{.op = sum.op, .inputs = sum.inputs, .extends = true};
}

std::optional<Fused> with_residual(Match& match) {
  if (match.root.op != ops::Add{} || !are_alike(match.graph, match["sum"], match["other"]))
    return {};
  const auto trace = claim_views(match, match["sum"]);
  if (!trace || !is_open_sum(match, *trace->source) || !trace->desc.is_contiguous() ||
      trace->desc.numel() != trace->whole.numel()) {
    return {};
  }
  Fused fused{.op = trace->source->op, .inputs = trace->source->inputs, .extends = true};
  fused.inputs[At::residual] = match["other"];
  return fused;
}

const RuleSet rules([] {
  const Pattern values = result_of("values", is_open_topk);
  const Pattern total =
      exactly(ops::Sum::name, {any("values")}, [](Match& match, const FlatNode& node) {
        return node.op.as<ops::Sum>().keepdim && is_over_last_axis(match, node);
      });
  const auto divides = [](Match&, const FlatNode& node) { return node.op == ops::Div{}; };
  const Pattern weighted = exactly(ops::Mul::name, {any("results"), any("shares")});
  Rules all{
      {.roots = {ops::Topk::name},
       .pattern = root_with({exactly(ops::Softmax::name, {any("scores")}, is_over_last_axis)}),
       .fuse = with_softmax_before},
      {.roots = {ops::Div::name},
       .pattern = exactly(ops::Div::name, {values, total}, divides),
       .fuse = with_step_after},
      {.roots = {ops::Softmax::name},
       .pattern = exactly(ops::Softmax::name, {values}, is_over_last_axis),
       .fuse = with_step_after},
      {.roots = {ops::Cast::name},
       .pattern = root_with({result_of("values", is_topk)}),
       .fuse = with_step_after},
      {.roots = {ops::Sum::name},
       .pattern = exactly(ops::Sum::name, {weighted}, sums_choices),
       .fuse = with_sum},
      {.roots = {ops::Cast::name},
       .pattern = root_with({result_of("sum", is_open_sum)}),
       .fuse = with_cast},
      {.roots = {ops::Add::name},
       .pattern = root_with({any("sum"), any("other")}),
       .fuse = with_residual}};
  for (Rule& rule : all) {
    rule.stage = Stage::epilogues;
    rule.needs = ops::ExpertLinear::name;
  }
  const auto is_linear = [](Match&, const FlatNode& node) {
    return node.op.name == ops::Linear::name;
  };
  all.push_back({.stage = Stage::prologues,
                 .roots = {ops::Routing::name},
                 .pattern = root_with({result_of("scores", is_linear)}),
                 .fuse = with_linear});
  all.push_back({.stage = Stage::prologues, .roots = {ops::Router::name}, .fuse = with_norm});
  return all;
});

}  // namespace
}  // namespace runner::rewrite
