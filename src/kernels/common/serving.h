#pragma once

#include <array>
#include <string_view>

#include "runner/ops/serving.h"
#include "runner/ops/transformer.h"
#include "src/kernels/kernel_defs.h"

// What the serving ops' kernels share across the backends.
namespace runner {

/// The ops that AttentionShape describes.
inline constexpr std::array attention_ops{ops::Attention::name, ops::PagedAttention::name,
                                          ops::RaggedAttention::name};

std::string describe_slot_fault(const Case& problem, std::int64_t value, std::uint8_t code);
std::string describe_sample_fault(const Case& problem, std::int64_t value, std::uint8_t code);

}  // namespace runner
