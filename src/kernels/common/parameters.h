#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runner/ops/nn.h"
#include "runner/ops/transformer.h"
#include "src/kernels/kernel_defs.h"

// What the kernels of both backends share to read an op's parameters and to describe its faults.
namespace runner {

inline Support any_strides(const Case& /*problem*/) { return Support::yes(); }

struct NormShape {
  explicit NormShape(const Case& problem);

  std::size_t first_axis = 0;  ///< The normalised axes are this and those after it.
  std::int64_t width = 1;
  float eps = 0;
  bool centred = false;  ///< layer_norm rather than rms_norm.
};

/// The axis that an op's parameter `dim` names, or nothing if the op works on all axes.
std::optional<std::size_t> reduced_axis(const Case& problem);

/// Each pair's rope frequency, in units of 2^-64 revolutions per position. Multiplying it by a
/// position in 64-bit integers wraps around to the exactly reduced angle.
std::vector<std::uint64_t> rope_frequencies(const ops::Rope& rope, std::int64_t size);

/// The strides along batch and tokens of positions that are [batch, tokens] or [tokens].
std::pair<std::int64_t, std::int64_t> position_strides(const TensorDesc& positions);

std::string describe_embedding_fault(const Case& problem, std::int64_t value, std::uint8_t code);
std::string describe_cache_fault(const Case& problem, std::int64_t value, std::uint8_t code);
std::string describe_mask_fault(const Case& problem, std::int64_t value, std::uint8_t code);

}  // namespace runner
