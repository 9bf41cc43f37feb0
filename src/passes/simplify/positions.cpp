// Arithmetic whose elements follow from their positions becomes one `full` or `arange`, and a
// lookup at such positions becomes a view.
#include "runner/ops.h"
#include "src/base/format.h"
#include "src/passes/matcher/rule.h"
#include "src/passes/matcher/views.h"

namespace runner::rewrite {
namespace {

/// Integers that rise or fall along at most one axis.
struct Range {
  Dim start;
  std::int64_t step = 1;
  Dim length = 1;
  Dims shape{};  ///< The length along that axis, and 1 along the others.
};

std::optional<Range> range_of(Editor& graph, ValueId id) {
  const std::optional<Formula> formula = graph.formulas.of(id);
  if (!formula || graph.dtype(id) == DType::boolean) return {};
  const std::vector<std::size_t> axes = formula->varying_axes();
  Range range{.start = formula->offset, .shape = Dims(formula->shape.size(), 1)};
  if (axes.empty()) return range;
  if (axes.size() > 1 || !formula->steps[axes[0]].is_static()) return {};
  range.step = formula->steps[axes[0]].value();
  range.length = range.shape[axes[0]] = formula->shape[axes[0]];
  return range;
}

ValueId from_nothing(Match& match) {
  const auto [dtype, shape] = match.graph.type(match.result());
  if (const auto number = match.graph.formulas.uniform(match.result())) {
    return match.add_main(ops::Full{shape, *number, dtype}, {});
  }
  const std::optional<Range> range = range_of(match.graph, match.result());
  if (!range) return no_value;
  const Dim end = range->start + range->step * range->length;
  const ValueId line = match.add_main(ops::Arange{range->start, end, range->step, dtype}, {});
  if (match.graph.shape(line)[0] != range->length) return no_value;
  return match.expand(match.reshape(line, range->shape), shape);
}

/// The shape of the view that a lookup is, before it is expanded to the result's.
std::optional<Dims> view_shape(Match& match, const Lookup& lookup, const Range& range) {
  Dims shape = match.graph.shape(lookup.source);
  if (match.root.op.name != ops::Gather::name) {
    const auto place = shape.erase(shape.begin() + static_cast<std::int64_t>(lookup.axis));
    shape.insert(place, range.shape.begin(), range.shape.end());
    return shape;
  }
  // A gather must take the same range of every row.
  shape[lookup.axis] = range.length;
  const bool fits =
      range.shape[lookup.axis] == range.length && shape == match.graph.shape(lookup.index);
  return fits ? std::optional(shape) : std::nullopt;
}

/// Setup then refuses the sizes at which the range exceeds its source.
ValueId lookup_as_view(Match& match) {
  const std::optional<Lookup> lookup = lookup_of(match.graph, match.root);
  const std::optional<Range> range = lookup ? range_of(match.graph, lookup->index) : std::nullopt;
  if (!lookup || !range || range->step != 1 || min(range->start, 0) != 0) return no_value;
  const Dim size = match.graph.shape(lookup->source)[lookup->axis];
  const Dim end = range->start + range->length;
  // An index without elements is never out of range, so the shortest view must surely fit.
  const Dim shortest = range->length.is_static() ? end : range->start;
  const std::optional<Dims> shape = view_shape(match, *lookup, *range);
  if (!shape || min(size, shortest) != shortest || min(size - end, -1) == size - end)
    return no_value;
  if (min(size, end) != end) {
    match.graph.require(
        {end, Condition::Relation::le, size},
        text("{}: its positions must lie within its source, which requires {} <= {}",
             match.root.path, end, size));
  }
  const ops::Narrow view{static_cast<std::int64_t>(lookup->axis), range->start, range->length};
  return match.expand(match.reshape(match.add_main(view, {lookup->source}), *shape),
                      match.graph.shape(match.result()));
}

const RuleSet rules([] {
  return Rules{
      {.roots = {ops::Cumsum::name, ops::Concat::name, ops::Gather::name, ops::IndexSelect::name},
       .roots_with = is_elementwise,
       .replace = from_nothing},
      {.roots = {ops::Embedding::name, ops::IndexSelect::name, ops::Gather::name},
       .replace = lookup_as_view},
  };
});

}  // namespace
}  // namespace runner::rewrite
