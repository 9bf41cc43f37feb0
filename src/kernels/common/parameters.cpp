#include "src/kernels/common/parameters.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "src/base/format.h"
#include "src/base/loop.h"

namespace runner {

NormShape::NormShape(const Case& problem)
    : centred(problem.op.name.ends_with(ops::LayerNorm::name)) {
  // layer_norm's parameters have the same names.
  const auto params = problem.op.as<ops::RmsNorm>();
  eps = static_cast<float>(params.eps.value_or(std::numeric_limits<float>::epsilon()));
  const std::size_t axes = params.normalized_shape ? params.normalized_shape->size()
                           : problem.has(1)        ? problem.inputs[1].rank()
                           : problem.has(2)        ? problem.inputs[2].rank()
                                                   : 1;
  const TensorDesc& input = problem.inputs[0];
  first_axis = input.rank() - axes;
  for (std::size_t axis = first_axis; axis < input.rank(); ++axis) width *= input.shape[axis];
}

std::optional<std::size_t> reduced_axis(const Case& problem) {
  const std::optional<std::int64_t> dim = problem.op.as<ops::Argmax>().dim;
  const std::size_t rank = problem.inputs[0].rank();
  if (!dim || rank == 0) return std::nullopt;
  return *dim < 0 ? rank + *dim : static_cast<std::size_t>(*dim);
}

std::vector<std::uint64_t> rope_frequencies(const ops::Rope& rope, std::int64_t size) {
  std::vector<std::uint64_t> frequencies;
  for (std::int64_t pair = 0; pair < size / 2; ++pair) {
    const double exponent = -2 * static_cast<double>(pair) / static_cast<double>(size);
    const double unscaled = std::pow(rope.theta, exponent) / (2 * std::numbers::pi);
    // The fraction of the frequency that is not scaled.
    double kept = 0;
    if (rope.rope_type == "llama3") {
      const double periods = static_cast<double>(rope.original_max_position_embeddings) * unscaled;
      kept = std::clamp(
          (periods - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor), 0.,
          1.);
    }
    const double scaled = unscaled * (kept + (1 - kept) / rope.factor);
    const double fraction = std::isfinite(scaled) ? scaled - std::floor(scaled) : 0;
    frequencies.push_back(static_cast<std::uint64_t>(std::ldexp(fraction, 64)));
  }
  return frequencies;
}

std::pair<std::int64_t, std::int64_t> position_strides(const TensorDesc& positions) {
  return {broadcast_stride(positions, 0, 2), broadcast_stride(positions, 1, 2)};
}

std::string describe_embedding_fault(const Case& problem, std::int64_t value, std::uint8_t) {
  return text("the index {} is outside the table's {} rows", value, problem.inputs[1].shape[0]);
}

std::string describe_cache_fault(const Case& problem, std::int64_t value, std::uint8_t) {
  return text("{}the position {} is outside its {} slots",
              value < 0 ? "the KV cache cannot be written: " : "the KV cache is full: ", value,
              problem.inputs[0].shape[2]);
}

std::string describe_mask_fault(const Case& /*problem*/, std::int64_t value, std::uint8_t) {
  return text("row {} of the mask has a zero before a non-zero; pad on the right", value);
}

}  // namespace runner
