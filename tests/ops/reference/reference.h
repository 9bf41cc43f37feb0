#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ops/harness/array.h"
#include "runner/op.h"

// docs/reference/ops.md in float64, as plainly as it can be written.
namespace runner::test {

/// Null for one that is left out.
using Operands = std::vector<const Array*>;
using Results = std::vector<Array>;

struct Reference {
  std::function<Results(const Op&, const Operands&)> compute;
  bool exact = false;  ///< Its results must match exactly, once rounded to their type.
};

using References = std::map<std::string, Reference>;

/// Throws if there is none.
const Reference& reference_for(const std::string& op);

References detection_references();
References elementwise_references();
References general_references();
References nn_references();
References serving_references();
References quantised_references();
References recurrent_references();
References scan_references();
References transformer_references();
References view_references();
References vision_references();

inline const Array* optional_operand(const Operands& operands, std::size_t index) {
  return index < operands.size() ? operands[index] : nullptr;
}

/// Without the copy that a braced list would make.
Results only(Array result);
/// For each place along the other axes, in row-major order, the places along `axes`.
std::vector<Sizes> lines_along(const Sizes& shape, const Sizes& axes);
/// The place in `x` that each element of `index` names, or -1.
Sizes named_places(const Array& x, Index axis, const Array& index);
/// With NaN above all.
bool below(const Array& x, Index a, Index b);
std::uint32_t philox_word(std::uint64_t seed, std::uint64_t position, std::uint64_t id);
double dot(const double* a, const double* b, Index size);

}  // namespace runner::test
