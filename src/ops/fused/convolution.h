#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "runner/op.h"
#include "runner/ops/vision.h"
#include "src/ops/fused/activation.h"

// What the vision ops' rules, passes and kernels share.
namespace runner {
namespace ops {

/// (input, weight, bias?, residual?, min?, max?): activation(convolution + residual). The last two
/// operands are a clamp's numbers, which kernels take from `low` and `high`.
/// Any convolution's parameters can be read as these. If the op has a region, those are
/// ActivationSteps that come last, and their numbers follow the operands.
struct FusedConv {
  static constexpr std::string_view name = "fused_conv";
  static constexpr std::size_t operands = 6;
  std::vector<std::int64_t> stride{1};
  std::vector<std::int64_t> padding{0};
  std::vector<std::int64_t> output_padding{0};
  std::vector<std::int64_t> dilation{1};
  std::int64_t groups = 1;
  bool transposed = false;
  Activation activation = Activation::none;
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  void fields(auto&& field) {
    field("stride", stride);
    field("padding", padding);
    field("output_padding", output_padding);
    field("dilation", dilation);
    field("groups", groups);
    field("transposed", transposed);
    activation_field(field, activation);
    field("low", low);
    field("high", high);
  }
};

/// A FusedConv whose residual is a second convolution, such as the projection on a residual block's
/// shortcut. Its input, weight and bias follow the first's operands. Both are dense and forward.
struct ConvSum {
  static constexpr std::string_view name = "conv_sum";
  static constexpr std::size_t second_operands = FusedConv::operands;
  /// With fewer results the parts run, since they gain more from splitting K or from running side
  /// by side. No other size may decide that, or `prepare` would not bound the workspace.
  static constexpr std::int64_t least_results = 1 << 20;
  FusedConv first{};
  FusedConv second{};
  void fields(auto&& field) {
    first.fields(field);
    field("second_stride", second.stride);
    field("second_padding", second.padding);
    field("second_dilation", second.dilation);
  }
};

/// The parameters of any convolution, fused or not.
inline FusedConv fused_conv_of(const Op& conv) {
  auto fused = conv.as<FusedConv>();
  fused.transposed = fused.transposed || conv.name == ConvTranspose2d::name;
  return fused;
}

}  // namespace ops

inline constexpr std::array convolution_ops{ops::Conv1d::name, ops::Conv2d::name,
                                            ops::ConvTranspose2d::name};
inline constexpr std::array pooling_ops{ops::MaxPool2d::name, ops::AvgPool2d::name,
                                        ops::AdaptiveAvgPool2d::name, ops::AdaptiveMaxPool2d::name};

/// A list's value for a spatial axis.
template <class T>
const T& along(const std::vector<T>& list, std::size_t axis) {
  return list[list.size() == 1 ? 0 : axis];
}

}  // namespace runner
