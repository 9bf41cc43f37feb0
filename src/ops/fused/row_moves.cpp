#include "src/ops/fused/row_moves.h"

#include "src/base/format.h"

namespace runner {
namespace {

constexpr std::size_t axis_fields = 4;

}  // namespace

RowGeometry RowGeometry::of(const Op& op) {
  RowGeometry geometry{std::get<Dims>(op.params.at(0).value), {}};
  for (std::size_t i = 1; i < op.params.size(); ++i) {
    const Dims& fields = std::get<Dims>(op.params[i].value);
    RowMove& move = geometry.moves.emplace_back();
    for (std::size_t at = 0; at < fields.size(); at += axis_fields)
      move.axes.push_back(
          {fields[at], fields[at + 1].value(), fields[at + 2], fields[at + 3].value()});
  }
  return geometry;
}

std::vector<Param> RowGeometry::as_params() const {
  std::vector<Param> params{{"rows", rows}};
  for (const RowMove& move : moves) {
    Dims fields;
    for (const auto& [size, result_axis, start, step] : move.axes)
      fields.insert(fields.end(), {size, result_axis, start, step});
    params.push_back({text("move{}", params.size() - 1), std::move(fields)});
  }
  return params;
}

}  // namespace runner
