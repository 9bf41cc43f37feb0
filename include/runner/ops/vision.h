#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runner/dim.h"

// Images are [batch, channels, height, width], whatever their strides. A list with a value for each
// spatial axis may instead hold one for all.
namespace runner::ops {

/// (input [batch, in, length], weight [out, in / groups, size], bias [out]?)
struct Conv1d {
  static constexpr std::string_view name = "conv1d";
  std::vector<std::int64_t> stride{1};
  std::vector<std::int64_t> padding{0};
  std::vector<std::int64_t> dilation{1};
  std::int64_t groups = 1;
  void fields(auto&& field) {
    field("stride", stride);
    field("padding", padding);
    field("dilation", dilation);
    field("groups", groups);
  }
};

/// (input, weight [out, in / groups, height, width], bias [out]?)
struct Conv2d {
  static constexpr std::string_view name = "conv2d";
  std::vector<std::int64_t> stride{1};
  std::vector<std::int64_t> padding{0};
  std::vector<std::int64_t> dilation{1};
  std::int64_t groups = 1;
  void fields(auto&& field) {
    field("stride", stride);
    field("padding", padding);
    field("dilation", dilation);
    field("groups", groups);
  }
};

/// (input, weight [in, out / groups, height, width], bias [out]?)
struct ConvTranspose2d {
  static constexpr std::string_view name = "conv_transpose2d";
  std::vector<std::int64_t> stride{1};
  std::vector<std::int64_t> padding{0};
  std::vector<std::int64_t> output_padding{0};
  std::int64_t groups = 1;
  std::vector<std::int64_t> dilation{1};
  void fields(auto&& field) {
    field("stride", stride);
    field("padding", padding);
    field("output_padding", output_padding);
    field("groups", groups);
    field("dilation", dilation);
  }
};

/// (input [batch, channels, ...], running_mean, running_var, weight?, bias?), as in inference.
struct BatchNorm {
  static constexpr std::string_view name = "batch_norm";
  double eps = 1e-5;
  void fields(auto&& field) { field("eps", eps); }
};

/// (input [batch, channels, ...], weight?, bias?)
struct GroupNorm {
  static constexpr std::string_view name = "group_norm";
  std::int64_t num_groups = 1;
  double eps = 1e-5;
  void fields(auto&& field) {
    field("num_groups", num_groups);
    field("eps", eps);
  }
};

/// (input)
struct MaxPool2d {
  static constexpr std::string_view name = "max_pool2d";
  Dims kernel_size{};
  Dims stride{};  ///< The kernel's size if empty.
  std::vector<std::int64_t> padding{0};
  std::vector<std::int64_t> dilation{1};
  bool ceil_mode = false;
  void fields(auto&& field) {
    field("kernel_size", kernel_size);
    field("stride", stride);
    field("padding", padding);
    field("dilation", dilation);
    field("ceil_mode", ceil_mode);
  }
};

/// (input)
struct AvgPool2d {
  static constexpr std::string_view name = "avg_pool2d";
  Dims kernel_size{};
  Dims stride{};  ///< The kernel's size if empty.
  std::vector<std::int64_t> padding{0};
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::optional<std::int64_t> divisor_override{};
  void fields(auto&& field) {
    field("kernel_size", kernel_size);
    field("stride", stride);
    field("padding", padding);
    field("ceil_mode", ceil_mode);
    field("count_include_pad", count_include_pad);
    field("divisor_override", divisor_override);
  }
};

/// (input)
struct AdaptiveAvgPool2d {
  static constexpr std::string_view name = "adaptive_avg_pool2d";
  Dims output_size{};
  void fields(auto&& field) { field("output_size", output_size); }
};

/// (input)
struct AdaptiveMaxPool2d {
  static constexpr std::string_view name = "adaptive_max_pool2d";
  Dims output_size{};
  void fields(auto&& field) { field("output_size", output_size); }
};

/// (input [batch, channels, ...]) with one or two spatial axes. Give `size` or `scale_factor`.
struct Interpolate {
  static constexpr std::string_view name = "interpolate";
  std::optional<Dims> size{};
  std::optional<double> scale_factor{};
  std::string mode = "nearest";  ///< Or "nearest-exact", "linear", "bilinear", "bicubic".
  bool align_corners = false;
  void fields(auto&& field) {
    field("size", size);
    field("scale_factor", scale_factor);
    field("mode", mode);
    field("align_corners", align_corners);
  }
};

/// (input)
struct Pad {
  static constexpr std::string_view name = "pad";
  Dims pad{};                     ///< Before and after the last axis, then the one before it, ...
  std::string mode = "constant";  ///< Or "reflect", "replicate", "circular".
  double value = 0;
  void fields(auto&& field) {
    field("pad", pad);
    field("mode", mode);
    field("value", value);
  }
};

}  // namespace runner::ops
