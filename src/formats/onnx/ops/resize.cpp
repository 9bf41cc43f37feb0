// Resize. The usual modes are `interpolate`. The others gather and weigh along one axis at a time.
#include <algorithm>

#include "runner/ops.h"
#include "src/formats/onnx/node.h"

namespace runner::onnx {
namespace {

struct Axis {
  std::int64_t index = 0;
  Dim from;
  Dim to;
  std::optional<double> scale;  ///< If the node gives it, and not the size.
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
                                          "pytorch_half_pixel", "align_corners", "asymmetric"})),
        rounding_(is_old_ ? "floor"
                          : node.word("nearest_mode", {"round_prefer_floor", "round_prefer_ceil",
                                                       "floor", "ceil"})) {
    if (node.flag("antialias") && mode_ != "nearest") unsupported("antialiasing");
    static_cast<void>(node.word("keep_aspect_ratio_policy", {"stretch"}));
    read_axes();
    for (const Axis& axis : axes_) {
      if (coordinates_ == "align_corners" && axis.scale) require_whole_size(axis);
    }
  }

  [[nodiscard]] Term result() const {
    if (const auto op = as_interpolate()) return emit(*op, {node_[0]});
    Term x = node_[0];
    if (mode_ != "nearest" && !is_floating(x.dtype())) unsupported("interpolating integers");
    for (const Axis& axis : axes_) x = mode_ == "nearest" ? nearest(x, axis) : weighted(x, axis);
    return cast(x, node_[0].dtype());
  }

 private:
  static Dim scaled(const Dim& size, double scale) {
    if (!(scale > 0 && scale < 0x1p20)) fail(Code::shape, "a scale is {}", scale);
    if (const auto fraction = as_fraction(scale)) return size * fraction->whole / fraction->divisor;
    if (!size.is_static() || size.value() > INT32_MAX)
      unsupported("a scale of {} for the size {}", scale, size);
    return static_cast<std::int64_t>(static_cast<float>(size.value()) * static_cast<float>(scale));
  }

  void read_axes() {
    const Term x = node_[0];
    Integers axes = node_.axes(SIZE_MAX, x.rank());
    if (axes.empty()) axes = axes_from(0, x.rank());
    const bool has_sizes = node_.optional(3) && node_[3].dim(0) != 0;
    const Dims sizes = has_sizes ? node_.dims(3) : Dims();
    std::vector<double> scales;
    if (node_.has("scales")) {
      scales.assign(node_.attribute("scales").floats.begin(),
                    node_.attribute("scales").floats.end());
    } else if (!has_sizes) {
      scales = node_.reals(is_old_ ? 1 : 2);
    }
    if ((has_sizes ? sizes.size() : scales.size()) != axes.size())
      fail(Code::shape, "it needs a scale or a size for each of {} axes", axes.size());
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const Dim from = x.dim(axes[i]);
      if (has_sizes ? sizes[i] == from : scales[i] == 1) continue;
      axes_.push_back(has_sizes ? Axis{axes[i], from, sizes[i], {}}
                                : Axis{axes[i], from, scaled(from, scales[i]), scales[i]});
    }
  }

  /// Otherwise ONNX and ONNX Runtime disagree on where the last corner lies.
  void require_whole_size(const Axis& axis) const {
    const auto fraction = as_fraction(*axis.scale);
    const Dim rest = fraction ? axis.from * fraction->whole % fraction->divisor : 1;
    constexpr std::string_view what = "align_corners with a scale that gives no whole size";
    if (rest.is_static() && rest != 0) unsupported("{}", what);
    if (rest != 0)
      node_.builder.require({rest, Condition::Relation::eq, 0}, text("{} is not supported", what));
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
    if (axis.index < 2 || (axis.scale && !is_whole)) return false;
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
    if (coordinates_ == "align_corners")
      return steps * as_real(axis.from - 1) / as_real(max(axis.to - 1, 1));
    const Arg scale = axis.scale ? Arg(*axis.scale) : Arg(as_real(axis.to) / as_real(axis.from));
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
    return emit(ops::IndexSelect{axis.index}, {x, cast(inside(index, axis), DType::i64)});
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
    if (!divides && (!axis.scale || fraction)) {
      return emit(ops::IndexSelect{axis.index},
                  {x, fraction ? exact_nearest(axis, fraction->whole, fraction->divisor)
                               : exact_nearest(axis, axis.to, axis.from)});
    }
    const Term own = places(axis);
    // The old op rounds up when it shrinks an axis.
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
