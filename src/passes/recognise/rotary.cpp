// Recognises rotary position embeddings that are written out. Nothing is assumed about the tables
// of cosines and sines, so any scaling of the frequencies is served.
#include "runner/ops.h"
#include "src/passes/matcher/rule.h"
#include "src/passes/matcher/views.h"

namespace runner::rewrite {
namespace {

/// The first or the second element of each pair in "x".
Pattern of_pairs(bool interleaved, std::int64_t which) {
  return {[=, x = value("x")](Match& match, ValueId id, const Rest& rest) {
    const auto part = columns_of(match.graph, match.graph.unwidened(id));
    return part && 2 * part->count == part->of && part->count > 0 &&
           (part->step == (interleaved ? 2 : 1) || part->count == 1) &&
           part->start == (interleaved ? which : which * part->count) &&
           x.fits(match, part->source, rest);
  }};
}

bool adds_last_axis(Match& match, const FlatNode& node) {
  Dims shape = match.graph.shape(node.inputs[0]);
  shape.emplace_back(1);
  return match.graph.shape(node.outputs[0]) == shape;
}

/// One of the two elements along the last axis of "pairs", which keeps that axis.
Pattern column(std::int64_t which) {
  return {[=, pairs = value("pairs")](Match& match, ValueId id, const Rest& rest) {
    const auto part = columns_of(match.graph, match.graph.unwidened(id));
    return part && part->of == 2 && part->count == 1 && part->start == which &&
           match.graph.rank(id) > 1 && pairs.fits(match, part->source, rest);
  }};
}

/// The same without that axis.
Pattern member(std::int64_t which) {
  const Pattern selected{[=, pairs = value("pairs")](Match& match, ValueId id, const Rest& rest) {
    const FlatNode* node = match.graph.producer(match.graph.unwidened(id), ops::Select::name);
    const std::optional<Cut> cut = node != nullptr ? cut_of(match.graph, *node) : std::nullopt;
    return cut && cut->start == which && cut->axis > 0 &&
           std::cmp_equal(cut->axis, match.graph.rank(id)) &&
           match.graph.shape(node->inputs[0]).back() == 2 &&
           pairs.fits(match, node->inputs[0], rest);
  }};
  return either(
      {selected, op(ops::Reshape::name, {column(which)}, [](Match& match, const FlatNode& node) {
         Dims shape = match.graph.shape(node.outputs[0]);
         shape.emplace_back(1);
         return match.graph.shape(node.inputs[0]) == shape;
       })});
}

/// What is rotated. If the pattern bound both "x" and "pairs", the latter must be a view of the
/// former.
ValueId rotated_input(Match& match) {
  const ValueId x = match["x"];
  const ValueId pairs = match["pairs"];
  if (pairs == no_value) return x;
  Dims shape = match.graph.shape(pairs);
  shape.pop_back();
  shape.back() = 2 * shape.back();
  if (x == no_value) return match.reshape(pairs, shape);
  const FlatNode* view = match.graph.producer(pairs, ops::Reshape::name);
  const bool fits = view != nullptr && match.graph.shape(x) == shape &&
                    match.graph.first_equal(match.graph.unwidened(view->inputs[0])) == x;
  return fits ? x : no_value;
}

bool joins_last_axes(Match& match, const FlatNode& node) {
  Dims shape = match.graph.shape(node.inputs[0]);
  if (shape.size() < 2) return false;
  const Dim last = shape.back();
  shape.pop_back();
  shape.back() = shape.back() * last;
  return match.graph.shape(node.outputs[0]) == shape;
}

Pattern unsqueezed(const Pattern& source) { return reshaped(source, adds_last_axis); }

/// Two values whose last axes have size 1, taken in turn.
Pattern stacked(const Pattern& first, const Pattern& second) {
  return op(ops::Reshape::name, {op(ops::Concat::name, {first, second}, is_over_last_axis)},
            joins_last_axes);
}

/// Pairs that are put together again.
Pattern paired(bool interleaved, const Pattern& first, const Pattern& second) {
  return interleaved ? stacked(unsqueezed(first), unsqueezed(second))
                     : op(ops::Concat::name, {first, second}, is_over_last_axis);
}

/// The table with one entry for each pair, if it has the same entry for both elements. A cast to 16
/// bits is left out, since the kernel reads f32 as well.
ValueId for_pairs(Match& match, ValueId table, bool interleaved, int depth = 0) {
  const FlatNode* node = match.graph.producer(table);
  if (node == nullptr || node->inputs.empty() || depth > 6) return no_value;
  const std::string& op = node->op.name;
  const ValueId source = node->inputs[0];
  if (op == ops::Concat::name) {
    const bool repeats = node->inputs == std::vector{source, source};
    return repeats && !interleaved && is_over_last_axis(match, *node) ? source : no_value;
  }
  if (!match.graph.is_float(source) || match.graph.rank(source) == 0) return no_value;
  Dims half = match.graph.shape(table);
  const bool keeps_columns = match.graph.shape(source).back() == half.back();
  half.back() = half.back() / 2;
  const bool reshapes = op == ops::Reshape::name || op == ops::Unsqueeze::name;
  if (const FlatNode* twice = match.graph.producer(source, ops::Expand::name);
      twice != nullptr && reshapes && interleaved && joins_last_axes(match, *node)) {
    Dims once = match.graph.shape(source);
    const bool doubles = std::exchange(once.back(), 1) == 2;
    if (doubles && match.graph.shape(twice->inputs[0]) == once) {
      return match.reshape(twice->inputs[0], half);
    }
  }
  const bool scales = op == ops::Mul::name && match.graph.is_literal(node->inputs[1]);
  const bool maps = scales || op == ops::Cos::name || op == ops::Sin::name;
  const bool rounds = op == ops::Cast::name && match.graph.dtype(source) == DType::f32;
  if (!keeps_columns || !(reshapes || maps || rounds)) return no_value;
  std::vector<ValueId> inputs = node->inputs;
  inputs[0] = for_pairs(match, source, interleaved, depth + 1);
  // What the rounding of an angle does to its cosine is part of the model.
  const bool changes_type =
      inputs[0] != no_value && match.graph.dtype(inputs[0]) != match.graph.dtype(source);
  if (inputs[0] == no_value || (maps && changes_type)) return no_value;
  if (rounds) return inputs[0];
  return reshapes ? match.reshape(inputs[0], half) : match.graph.add(node->path, node->op, inputs);
}

/// `columns` is what each table must have for each pair: 1 or 2.
std::function<ValueId(Match&)> rotated(bool interleaved, std::int64_t columns) {
  return [=](Match& match) {
    const ValueId x = rotated_input(match);
    if (x == no_value) return no_value;
    const Dims shape = match.graph.shape(x);
    std::array tables{match["cos"], match["sin"]};
    for (const ValueId table : tables) {
      const Dims own = match.graph.shape(table);
      const auto broadcasts = [](const Dim& size, const Dim& to) {
        return size == 1 || size == to;
      };
      if (own.empty() || own.size() > shape.size() || own.back() != shape.back() / 2 * columns ||
          !std::equal(own.rbegin() + 1, own.rend(), shape.rbegin() + 1, broadcasts)) {
        return no_value;
      }
    }
    if (columns == 2) {
      const std::array halves{for_pairs(match, tables[0], interleaved),
                              for_pairs(match, tables[1], interleaved)};
      if (halves[0] != no_value && halves[1] != no_value) tables = halves;
    }
    const DType wanted = match.graph.dtype(match.result());
    const DType dtype = promote(match.graph.dtype(x), wanted);
    const bool are_narrow =
        match.graph.dtype(tables[0]) == dtype && match.graph.dtype(tables[1]) == dtype;
    for (ValueId& table : tables) table = match.cast(table, are_narrow ? dtype : DType::f32);
    const ValueId result = match.add_main(ops::RotaryEmbedding{.interleaved = interleaved},
                                          {match.cast(x, dtype), tables[0], tables[1]});
    return match.cast(result, wanted);
  };
}

/// The first columns are turned, and the others are put behind them again.
ValueId partly_rotated(Match& match) {
  const auto turned = columns_of(match.graph, match["turned"]);
  const auto kept = columns_of(match.graph, match["kept"]);
  if (!turned || !kept || turned->source != kept->source || turned->start != 0 ||
      turned->step != 1 || kept->step != 1 || kept->start != turned->count ||
      turned->count + kept->count != kept->of) {
    return no_value;
  }
  const FlatNode& rotary = *match.graph.producer(match.root.inputs[0]);
  auto op = rotary.op.as<ops::RotaryEmbedding>();
  op.rotary_size = op.rotary_size.value_or(turned->count);
  return match.add_main(op, {kept->source, match["cos"], match["sin"]}, &rotary);
}

const RuleSet rules([] {
  const auto times = [](const Pattern& a, std::string_view table) {
    return op(ops::Mul::name, {a, value(table)});
  };
  Rules all;
  const auto add_rules = [&](bool interleaved, const Pattern& a, const Pattern& b,
                             const Pattern& swapped) {
    all.push_back({.roots = {ops::Add::name},
                   .needs = ops::Concat::name,
                   .pattern = plus(times(swapped, "sin"), times(value("x"), "cos")),
                   .replace = rotated(interleaved, 2)});
    all.push_back({.roots = {interleaved ? ops::Reshape::name : ops::Concat::name},
                   .needs = ops::Concat::name,
                   .pattern = paired(interleaved, minus(times(a, "cos"), times(b, "sin")),
                                     plus(times(b, "cos"), times(a, "sin"))),
                   .replace = rotated(interleaved, 1)});
  };
  for (const bool interleaved : {false, true}) {
    const Pattern a = of_pairs(interleaved, 0);
    const Pattern b = of_pairs(interleaved, 1);
    add_rules(interleaved, a, b, paired(interleaved, product({b}, -1), a));
  }
  add_rules(
      true, member(0), member(1),
      stacked(unsqueezed(product({member(1)}, -1)), either({column(0), unsqueezed(member(0))})));
  const Pattern turned =
      exactly(ops::RotaryEmbedding::name, {any("turned"), any("cos"), any("sin")});
  all.push_back({.roots = {ops::Concat::name},
                 .pattern = exactly(ops::Concat::name, {turned, any("kept")}, is_over_last_axis),
                 .replace = partly_rotated});
  return all;
});

}  // namespace
}  // namespace runner::rewrite
