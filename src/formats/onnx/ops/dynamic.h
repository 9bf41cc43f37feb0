#pragma once

#include "src/formats/onnx/node.h"

// Shapes, axes and bounds that depend on data. Each of these computes the result's sizes as a
// tensor, and has the host read only those.
namespace runner::onnx {

/// Counts a negative index from the end.
Term from_start(const Term& index, const Arg& size);

/// The places of a bool vector's true elements, in order.
Term true_places(const Term& mask);

/// A bool for each of `rank` axes: whether the vector `axes` names it.
Term named_axes(const Term& axes, std::int64_t rank);

/// A vector with `values` at the places that `axes` names, and `others` elsewhere.
Term by_axis(const Term& axes, const Term& values, const Term& others);

/// The tensor as [before the axis, the axis, after it].
Term around_axis(const Term& x, const Term& axis);

/// The sizes that a Reshape gives, which may hold a -1 or a 0 where that is known beforehand.
Dims dynamic_shape(const Node& node);

/// The tensor in `shape`, but without the axes that the vector `axes` names.
Term without_axes(const Term& x, const Dims& shape, const Term& axes);

Term dynamic_unsqueeze(const Node& node);
Term dynamic_slice(const Node& node);
Term dynamic_range(const Node& node);

}  // namespace runner::onnx
