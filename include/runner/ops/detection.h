#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Ops that sample images at given places, and that choose among boxes.
namespace runner::ops {

/// (input [batch, channels, (depth,) height, width], grid [batch, (depth,) height, width, 2 or 3])
struct GridSample {
  static constexpr std::string_view name = "grid_sample";
  std::string mode = "bilinear";       ///< Or "nearest" or "bicubic".
  std::string padding_mode = "zeros";  ///< Or "border" or "reflection".
  bool align_corners = false;
  void fields(auto&& field) {
    field("mode", mode);
    field("padding_mode", padding_mode);
    field("align_corners", align_corners);
  }
};

/// (input [batch, channels, height, width], boxes [count, 5]): a box is its image, x1, y1, x2, y2.
struct RoiAlign {
  static constexpr std::string_view name = "roi_align";
  std::vector<std::int64_t> output_size{1};
  double spatial_scale = 1;
  std::int64_t sampling_ratio = 0;  ///< If not positive, about one sample for each pixel.
  bool aligned = false;
  std::string mode = "avg";  ///< Or "max".
  void fields(auto&& field) {
    field("output_size", output_size);
    field("spatial_scale", spatial_scale);
    field("sampling_ratio", sampling_ratio);
    field("aligned", aligned);
    field("mode", mode);
  }
};

/// (boxes [lists, count, 4], iou_threshold, counts [lists]?, limit?): whether each box is kept.
/// A list's boxes come in the order of their scores, best first.
struct Nms {
  static constexpr std::string_view name = "nms";
};

}  // namespace runner::ops
