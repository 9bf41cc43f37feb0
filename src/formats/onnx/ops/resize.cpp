// Resize. The usual modes are `interpolate`. The others gather and weigh along one axis at a time.
#include <algorithm>

#include "runner/ops.h"
#include "src/formats/onnx/node.h"

namespace runner::onnx {
namespace {

constexpr std::string_view fractional_corners =
    "align_corners with a scale that gives no whole size is not supported";

struct Axis {
  std::int64_t index = 0;
  Dim from;
  Dim to;
  std::optional<double> scale;  ///< If the node gives it as a constant, and not the size.
  Term dynamic_scale{};         ///< If it depends on data.
  Term start{};                 ///< Of the part that is cropped, as a share of the axis.
  Term end{};
};

class Resize {
 public:
  explicit Resize(const Node& node)
      : node_(node),
        is_old_(node.opset < 11 || node.proto.op == "Upsample"),
        mode_(node.word("mode", {"nearest", "linear", "cubic"})),
        coordinates_(is_old_ ? "asymmetric"
                             : node.word("coordinate_transformation_mode",
                                         {"half_pixel", "half_pixel_symmetric",
                                          "pytorch_half_pixel", "align_corners", "asymmetric",
                                          "tf_crop_and_resize", "tf_half_pixel_for_nn"})),
        rounding_(is_old_ ? "floor"
                          : node.word("nearest_mode", {"round_prefer_floor", "round_prefer_ceil",
                                                       "floor", "ceil"})) {
    read_axes();
    for (const Axis& axis : axes_) {
      if (coordinates_ == "align_corners" && axis.scale) require_whole_size(axis);
    }
  }

  [[nodiscard]] Term result() const {
    if (const auto op = as_interpolate()) return emit(*op, {node_[0]});
    Term x = node_[0];
    if (mode_ != "nearest" && !is_floating(x.dtype())) unsupported("interpolating integers");
    for (const Axis& axis : axes_)
      x = mode_ == "nearest"        ? nearest(x, axis)
          : node_.flag("antialias") ? filtered(x, axis)
                                    : weighted(x, axis);
    for (const Axis& axis : axes_) {
      if (!axis.start) continue;
      const Term own = places(axis);
      x = where(along(emit("eq", {own, inside(own, axis)}), axis.index, x.rank()), x,
                node_.real("extrapolation_value", 0));
    }
    return cast(x, node_[0].dtype());
  }

 private:
  /// floor(size * scale), with the product rounded to f32.
  [[nodiscard]] Dim scaled(const Dim& size, const Arg& scale, double half = 0) const {
    if (const auto* number = std::get_if<double>(&scale.held)) {
      if (!(*number > 0 && *number < 0x1p20)) fail(Code::shape, "a scale is {}", *number);
      if (const auto fraction = as_fraction(*number); fraction && half == 0)
        return size * fraction->whole / fraction->divisor;
    }
    return sizes_in(cast(emit("floor", {as_real(size) * scale + half}), DType::i64))[0];
  }

  static Axis with_scale(Axis axis, const Term& scale) {
    const Known* known = scale.known();
    if (known != nullptr && known->is_static()) axis.scale = known->elements[0].value();
    if (!axis.scale) axis.dynamic_scale = scale;
    return axis;
  }

  void read_sizes(const Dims& sizes) {
    const std::string policy =
        node_.word("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    Term common;
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      axes_[i].to = sizes[i];
      if (policy == "stretch") continue;
      const Term own = as_real(sizes[i]) / as_real(axes_[i].from);
      common = common ? emit(policy == "not_larger" ? "minimum" : "maximum", {common, own}) : own;
    }
    if (!common) return;
    for (Axis& axis : axes_)
      axis = with_scale({axis.index, axis.from, scaled(axis.from, common, 0.5), {}}, common);
  }

  void read_axes() {
    const Term x = node_[0];
    Integers axes = node_.axes(SIZE_MAX, x.rank());
    if (axes.empty()) axes = axes_from(0, x.rank());
    for (const std::int64_t axis : axes) axes_.push_back({axis, x.dim(axis), 0, {}});
    const bool has_sizes = node_.optional(3) && node_[3].dim(0) != 0;
    const std::size_t input = has_sizes ? 3 : is_old_ ? 1 : 2;
    const std::int64_t count = std::ssize(axes);
    if ((node_.has("scales") ? std::ssize(node_.attribute("scales").floats)
                             : length_of(node_[input])) != count)
      fail(Code::shape, "it needs a scale or a size for each of {} axes", count);
    if (has_sizes) read_sizes(node_.dims(3));
    for (std::int64_t i = 0; i < count; ++i) {
      Axis& axis = axes_[i];
      if (node_.has("scales")) {
        axis.scale = node_.attribute("scales").floats[i];
      } else if (!has_sizes) {
        axis = with_scale(axis, select(node_[input], 0, i));
      }
      if (!has_sizes) axis.to = scaled(axis.from, scale_of(axis));
      if (coordinates_ != "tf_crop_and_resize") continue;
      axis.start = cast(select(node_[1], 0, i), DType::f32);
      axis.end = cast(select(node_[1], 0, count + i), DType::f32);
    }
    std::erase_if(axes_, [](const Axis& axis) {
      return axis.to == axis.from && axis.scale.value_or(1) == 1 && !axis.dynamic_scale &&
             !axis.start;
    });
  }

  [[nodiscard]] Arg scale_of(const Axis& axis) const {
    if (axis.scale) return *axis.scale;
    return axis.dynamic_scale ? axis.dynamic_scale : as_real(axis.to) / as_real(axis.from);
  }

  /// Otherwise ONNX and ONNX Runtime disagree on where the last corner lies.
  void require_whole_size(const Axis& axis) const {
    const auto fraction = as_fraction(*axis.scale);
    const Dim rest = fraction ? axis.from * fraction->whole % fraction->divisor : 1;
    if (rest.is_static() && rest != 0) fail(Code::unsupported, "{}", fractional_corners);
    if (rest != 0) node_.builder.require({rest, Condition::Relation::eq, 0}, fractional_corners);
  }

  /// Whether the axis grows by a small whole factor. All ways to compute the samples then agree.
  static bool has_whole_factor(const Axis& axis) {
    for (int factor = 2; factor <= 32; ++factor) {
      if (axis.scale ? *axis.scale == factor : axis.to == axis.from * factor) return true;
    }
    return false;
  }

  [[nodiscard]] bool suits_interpolate(const Axis& axis) const {
    const bool is_whole = has_whole_factor(axis);
    if (axis.index < 2 || (axis.scale && !is_whole) || axis.dynamic_scale ||
        coordinates_.starts_with("tf") || (node_.flag("antialias") && mode_ != "nearest"))
      return false;
    if (mode_ == "nearest") return is_whole && coordinates_ == "asymmetric" && rounding_ == "floor";
    // At a size of 1, this mode samples the first pixel and not the middle.
    if (coordinates_ == "pytorch_half_pixel")
      return is_whole || (axis.to.is_static() && axis.to != 1);
    return coordinates_ != "asymmetric";
  }

  [[nodiscard]] std::optional<ops::Interpolate> as_interpolate() const {
    const Term x = node_[0];
    const bool has_own_cubic = x.rank() == 4 && node_.real("cubic_coeff_a", -0.75) == -0.75 &&
                               !node_.flag("exclude_outside");
    if (x.rank() < 3 || x.rank() > 4 || !is_floating(x.dtype()) || axes_.empty() ||
        (mode_ == "cubic" && !has_own_cubic) ||
        !std::ranges::all_of(axes_, [&](const Axis& axis) { return suits_interpolate(axis); })) {
      return {};
    }
    Dims size = x.shape();
    for (const Axis& axis : axes_) size[axis.index] = axis.to;
    size.erase(size.begin(), size.begin() + 2);
    return ops::Interpolate{size,
                            {},
                            mode_ != "nearest" && x.rank() == 4 ? "bi" + mode_ : mode_,
                            coordinates_ == "align_corners"};
  }

  [[nodiscard]] Term as_integer(const Dim& size) const {
    return node_.builder.integer(size, false);
  }
  [[nodiscard]] Term as_real(const Dim& size) const { return cast(as_integer(size), DType::f32); }

  /// Where each result lies along the input's axis.
  [[nodiscard]] Term places(const Axis& axis) const {
    const Term steps = node_.builder.range(0, axis.to, 1, DType::f32);
    const Term last = as_real(axis.from - 1);
    const Term gaps = as_real(max(axis.to - 1, 1));
    if (axis.start) {
      const Term span = (axis.end - axis.start) * last;
      return where(emit("eq", {as_integer(axis.to), 1}), span / 2, steps * span / gaps) +
             axis.start * last;
    }
    if (coordinates_ == "align_corners") {
      if (!axis.dynamic_scale) return steps * last / gaps;
      const Term is_whole = emit("eq", {as_real(axis.from) * axis.dynamic_scale, as_real(axis.to)});
      return where(emit(ops::Assert{std::string(fractional_corners)}, {is_whole}),
                   steps * last / gaps, 0);
    }
    const Arg scale = scale_of(axis);
    if (coordinates_ == "tf_half_pixel_for_nn") return (steps + 0.5) / scale;
    if (coordinates_ == "asymmetric") return steps / scale;
    const Term centred = (steps + 0.5) / scale - 0.5;
    if (coordinates_ == "pytorch_half_pixel") return centred * as_real(min(max(axis.to - 1, 0), 1));
    if (coordinates_ == "half_pixel") return centred;
    return centred + (as_real(axis.from) - as_real(axis.to) / scale) / 2;
  }

  [[nodiscard]] Term inside(const Term& index, const Axis& axis) const {
    return emit("clamp", {index, 0, as_real(axis.from - 1)});
  }

  [[nodiscard]] Term taken(const Term& x, const Axis& axis, const Term& index) const {
    return take(x, axis.index, cast(inside(index, axis), DType::i64));
  }

  /// The nearest pixels for a scale of `up / down`, in integers, which decide ties exactly.
  [[nodiscard]] Term exact_nearest(const Axis& axis, const Dim& up, const Dim& down) const {
    // Result i lies at (i * slope + offset) / unit.
    Dim slope = 2 * down;
    Dim offset = coordinates_ == "asymmetric" ? 0 : down - up;
    Dim unit = max(2 * up, 1);
    if (coordinates_ == "half_pixel_symmetric") offset = offset + axis.from * up - axis.to * down;
    if (coordinates_ == "pytorch_half_pixel") offset = offset * min(max(axis.to - 1, 0), 1);
    if (coordinates_ == "align_corners") {
      slope = 2 * (axis.from - 1);
      offset = 0;
      unit = 2 * max(axis.to - 1, 1);
    }
    if (rounding_ == "ceil") offset = offset + unit - 1;
    if (rounding_.starts_with("round"))
      offset = offset + unit / 2 - (rounding_ == "round_prefer_floor" ? 1 : 0);
    const Term scaled = node_.builder.range(0, axis.to) * as_integer(slope) + as_integer(offset);
    return emit("clamp",
                {emit("floor_divide", {scaled, as_integer(unit)}), 0, as_integer(axis.from - 1)});
  }

  [[nodiscard]] Term nearest(const Term& x, const Axis& axis) const {
    const auto fraction = axis.scale ? as_fraction(*axis.scale) : std::nullopt;
    // PyTorch's mode, and the old op, divide in f32 wherever they are implemented.
    const bool divides = coordinates_ == "asymmetric" && rounding_ == "floor";
    if (!divides && (!axis.scale || fraction) && !axis.dynamic_scale &&
        !coordinates_.starts_with("tf")) {
      return emit(ops::IndexSelect{axis.index},
                  {x, fraction ? exact_nearest(axis, fraction->whole, fraction->divisor)
                               : exact_nearest(axis, axis.to, axis.from)});
    }
    const Term own = places(axis);
    // The old op rounds up when it shrinks an axis.
    if (is_old_ && axis.dynamic_scale)
      return taken(
          x, axis,
          where(emit("lt", {axis.dynamic_scale, 1}), emit("ceil", {own}), emit("floor", {own})));
    if (is_old_ && axis.scale < 1) return taken(x, axis, emit("ceil", {own}));
    return taken(x, axis,
                 rounding_ == "round_prefer_floor"  ? emit("ceil", {own - 0.5})
                 : rounding_ == "round_prefer_ceil" ? emit("floor", {own + 0.5})
                                                    : emit(rounding_.c_str(), {own}));
  }

  /// The weight of a pixel at this distance. `is_near` says that the distance is at most 1.
  [[nodiscard]] Term weight_at(const Term& d, bool is_near) const {
    if (mode_ == "linear") return 1 - d;
    const double a = node_.real("cubic_coeff_a", -0.75);
    return is_near ? (d * (a + 2) - (a + 3)) * d * d + 1 : (((d - 5) * d + 8) * d - 4) * a;
  }

  [[nodiscard]] Term weighted(const Term& x, const Axis& axis) const {
    const Term own = places(axis);
    const Term first = emit("floor", {own});
    const bool excludes = node_.flag("exclude_outside");
    const int reach = mode_ == "linear" ? 1 : 2;
    Term sum;
    Term weights;
    for (int tap = 1 - reach; tap <= reach; ++tap) {
      const Term index = first + tap;
      Term weight = weight_at(emit("abs", {own - index}), tap == 0 || tap == 1);
      if (excludes) weight = where(emit("eq", {index, inside(index, axis)}), weight, 0);
      const Term part = taken(x, axis, index) * along(weight, axis.index, x.rank());
      sum = sum ? sum + part : part;
      weights = weights ? weights + weight : weight;
    }
    return excludes ? sum / along(weights, axis.index, x.rank()) : sum;
  }

  /// The filter is wider by as much as the axis shrinks, so its taps are an axis of their own.
  [[nodiscard]] Term filtered(const Term& x, const Axis& axis) const {
    const int reach = mode_ == "linear" ? 1 : 2;
    const Dim half = reach * (axis.from / max(axis.to - 1, 1) + 1);
    const Term own = unsqueeze(places(axis), 1);
    const Term index =
        emit("floor", {own}) + node_.builder.range(1 - half, half + 1, 1, DType::f32);
    const Term distance =
        emit("abs", {index - own}) * emit("minimum", {as_real(1), scale_of(axis)});
    Term weights = where(emit("lt", {distance, 1}), weight_at(distance, true), 0);
    if (reach == 2)
      weights =
          where(emit("eq", {emit("floor", {distance}), 1}), weight_at(distance, false), weights);
    if (node_.flag("exclude_outside"))
      weights = where(emit("eq", {index, inside(index, axis)}), weights, 0);
    Dims shape = weights.shape();
    shape.resize(x.rank() + 1 - axis.index, 1);
    weights = reshape(weights / emit(ops::Sum{Integers{1}, true}, {weights}), shape);
    return emit(ops::Sum{Integers{axis.index + 1}}, {taken(x, axis, index) * weights});
  }

  const Node& node_;
  bool is_old_;
  std::string mode_;
  std::string coordinates_;
  std::string rounding_;
  std::vector<Axis> axes_;  ///< Those that change.
};

}  // namespace

void add_resize_ops(Translations& all) {
  all["Resize"] = all["Upsample"] = [](const Node& n) { return Resize(n).result(); };
}

}  // namespace runner::onnx
