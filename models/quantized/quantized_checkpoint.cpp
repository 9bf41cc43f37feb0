#include "models/quantized/quantized_checkpoint.h"

#include <algorithm>
#include <numeric>

#include "models/weights.h"
#include "src/base/format.h"

namespace runner::models {
namespace {

using std::int64_t;
using Indices = std::vector<std::int32_t>;

/// With smaller groups, the scales would take about as much as the weight in 16 bits.
constexpr int64_t least_group = 4;

struct Part {
  Part(StoredWeight stored, Share own, Share columns) : weight(std::move(stored)), rows(own) {
    const Indices all = weight.column_groups();
    groups.assign(all.begin() + columns.first, all.begin() + columns.first + columns.count);
    if (std::ranges::is_sorted(groups)) return;
    order.resize(groups.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](std::int32_t column) { return groups[column]; });
    std::ranges::sort(groups);
  }

  [[nodiscard]] DType dtype() const {
    if (weight.bits == 4) return DType::u8;
    return weight.values.dtype() == DType::f8e4m3 ? DType::f8e4m3 : DType::i8;
  }

  /// Appends the entry of a [rows, groups] table for each of its rows and each run of `size`
  /// columns.
  template <class T>
  void append(const std::vector<T>& table, int64_t size, std::vector<T>& all) const {
    for (int64_t row = rows.first; !table.empty() && row < rows.first + rows.count; ++row) {
      for (std::size_t i = 0; i < groups.size(); i += size)
        all.push_back(table[row * weight.groups() + groups[i]]);
    }
  }

  StoredWeight weight;
  Share rows;
  Indices order;   ///< The columns by their groups. It is empty if they lie that way.
  Indices groups;  ///< Of each column, in that order.
};

/// The longest equal runs of columns within which no part changes its group.
int64_t common_group(const std::vector<Part>& parts, int64_t columns) {
  int64_t size = columns;
  for (const Part& part : parts) {
    for (int64_t i = 1; i < columns; ++i) {
      if (part.groups[i] != part.groups[i - 1]) size = std::gcd(size, i);
    }
  }
  return size;
}

/// The order of each matrix of `out` rows, one after another. Nothing if one's parts disagree.
std::optional<Indices> orders_of(const std::vector<Part>& parts, int64_t out, int64_t columns) {
  Indices all;
  if (std::ranges::all_of(parts, [](const Part& part) { return part.order.empty(); })) return all;
  int64_t row = 0;
  for (const Part& part : parts) {
    Indices order = part.order;
    for (std::int32_t i = 0; part.order.empty() && i < columns; ++i) order.push_back(i);
    if (row % out == 0) all.insert(all.end(), order.begin(), order.end());
    if (row % out + part.rows.count > out ||
        !std::equal(order.begin(), order.end(), all.end() - columns))
      return std::nullopt;
    row += part.rows.count;
  }
  return all;
}

}  // namespace

QuantizedCheckpoint::QuantizedCheckpoint(const Context& context, Checkpoint checkpoint,
                                         std::optional<QuantizationConfig> config)
    : context_(context), checkpoint_(std::move(checkpoint)), config_(config), repack_(context) {}

std::optional<StoredWeight> QuantizedCheckpoint::stored(const std::string& name) const {
  return config_ ? StoredWeight::find(checkpoint_, *config_, name) : std::nullopt;
}

std::optional<QuantizedWeight> QuantizedCheckpoint::joined(std::span<const Rows> parts,
                                                           Share columns, const Shape& shape,
                                                           DType dtype) {
  std::vector<Part> all;
  for (const auto& [name, rows] : parts) {
    std::optional<StoredWeight> weight = stored(name);
    if (!weight || rows.count < 1 || rows.first + rows.count > weight->rows() ||
        columns.count < 1 || columns.first + columns.count > weight->columns()) {
      return std::nullopt;
    }
    if (all.emplace_back(std::move(*weight), rows, columns).dtype() != all[0].dtype())
      return std::nullopt;
  }
  const DType format = all.at(0).dtype();
  const int64_t size = common_group(all, columns.count);
  const std::optional<Indices> orders = orders_of(all, shape[shape.size() - 2], columns.count);
  if (!orders || size < std::min(least_group, columns.count) ||
      (format == DType::u8 && size % 2 != 0))
    return std::nullopt;

  std::vector<Tensor> values;
  std::vector<float> scales;
  std::vector<std::uint8_t> zero_points;
  for (const Part& part : all) {
    part.append(part.weight.scales(), size, scales);
    part.append(part.weight.zero_points(), size, zero_points);
    values.push_back(repack_(part.weight, part.rows, columns, part.order));
  }
  const auto with_last = [&](int64_t last) {
    Shape own = shape;
    own[own.size() - 1] = last;
    return own;
  };
  const Shape packed = with_last(columns.count / (format == DType::u8 ? 2 : 1));
  const Shape groups = with_last(columns.count / size);
  QuantizedWeight weight{.dtype = dtype,
                         .is_fp4 = all[0].weight.packing == StoredWeight::Packing::mxfp4};
  weight.values = models::joined(context_, values, {DType::u8, packed}).view({format, packed});
  const bool scales_inputs = format == DType::f8e4m3 && config_ && config_->has_fp8_inputs &&
                             config_->group_rows == 0 && size == columns.count;
  weight.is_weight_only = !scales_inputs;
  weight.scales = context_.to_device(
      converted(Tensor::from(groups, scales), scales_inputs ? DType::f32 : dtype, parts[0].name));
  if (!zero_points.empty())
    weight.zero_points = context_.to_device(Tensor::from(groups, zero_points));
  if (!orders->empty()) {
    const Shape own = shape.size() == 3 ? Shape{shape[0], columns.count} : Shape{columns.count};
    weight.permutation = context_.to_device(Tensor::from(own, *orders));
  }
  return weight;
}

Tensor QuantizedCheckpoint::plain(const std::string& name, DType dtype) {
  const std::optional<StoredWeight> weight = stored(name);
  if (!weight) return checkpoint_(name, {});
  const Rows whole{name, {0, weight->rows()}};
  const auto quantized = joined({&whole, 1}, {0, weight->columns()}, weight->shape, DType::f32);
  if (!quantized)
    fail(Code::unsupported, "the groups of '{}' are too small, or of uneven sizes", name);
  return converted(quantized->dequantized(context_).cpu(), dtype, name);
}

}  // namespace runner::models
