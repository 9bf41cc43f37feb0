#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runner/ops/nn.h"
#include "runner/ops/transformer.h"
#include "src/kernels/builtin.h"

// What an op's kernels share across the backends: reading parameters, and the words for faults.
namespace runner {

inline Support any_strides(const Case& /*problem*/) { return Support::yes(); }

struct NormShape {
  explicit NormShape(const Case& problem);

  std::size_t first_axis = 0;  ///< The normalised axes are this and those after it.
  std::int64_t width = 1;
  float eps = 0;
  bool centred = false;  ///< layer_norm rather than rms_norm.
};

/// The axis that an op's parameter `dim` names, or nothing where it is all of them.
std::optional<std::size_t> reduced_axis(const Case& problem);

/// Each pair's frequency in 2^-64 turns for one position, so that the product with a position
/// wraps to the exact angle.
std::vector<std::uint64_t> rope_turns(const ops::Rope& rope, std::int64_t size);

/// The strides along batch and tokens of positions that are [batch, tokens] or [tokens].
std::pair<std::int64_t, std::int64_t> position_strides(const TensorDesc& positions);

std::string describe_embedding_fault(const Case& problem, std::int64_t value, std::uint8_t code);
std::string describe_cache_fault(const Case& problem, std::int64_t value, std::uint8_t code);
std::string describe_mask_fault(const Case& problem, std::int64_t value, std::uint8_t code);

}  // namespace runner
