#pragma once

#include "src/ops/fused/convolution.h"
#include "src/ops/rules.h"

// What the shape rules of convolutions and of the other ops on images share.
namespace runner {

void add_convolution_ops(OpDefs& defs);
OpDef fused_conv_op();
OpDef conv_sum_op();
OpDef fused_group_norm_op();

/// Keeps the product of a step and a size within 64 bits.
inline constexpr std::int64_t most_step = std::int64_t{1} << 30;

/// Checks a parameter that has a value for each of `axes` spatial axes, or one for all.
template <class T>
void require_list(std::string_view name, const std::vector<T>& list, std::size_t axes,
                  std::int64_t least) {
  if (list.size() != 1 && list.size() != axes) {
    fail(Code::graph, "{} takes one value{}, not {}", name, axes == 1 ? "" : " or two",
         list.size());
  }
  for (const Dim& value : Dims(list.begin(), list.end())) {
    if (value.is_static() && (value.value() < least || value.value() > most_step)) {
      fail(Code::graph, "{} must be from {} to {}, not {}", name, least, most_step, value);
    }
  }
}

/// The first input is floating, and has channels, `axes` spatial axes and perhaps a batch axis.
void require_image(const Inference& node, std::size_t axes);

/// The axes of an image with the channels innermost.
Shape channels_last(std::size_t rank, std::size_t channel_axis);

}  // namespace runner
