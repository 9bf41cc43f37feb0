#include "models/quantized/stored_weight.h"

#include <algorithm>
#include <cmath>

#include "src/base/arithmetic.h"
#include "src/base/format.h"

namespace runner::models {
namespace {

using std::int64_t;

constexpr std::string_view weight_suffix = "weight";
constexpr int64_t word_bits = 32;

/// "lm_head." for "lm_head.weight".
std::string module_of(const std::string& name) { return name.substr(0, name.rfind('.') + 1); }

/// The size of `count` groups that make up `total`, or 0. Only those of the config may end short.
int64_t group_size(int64_t total, int64_t count, int64_t configured) {
  if (configured > 0 && configured < total && divide_up(total, configured) == count)
    return configured;
  return count > 0 && total % count == 0 ? total / count : 0;
}

}  // namespace

std::vector<std::string> StoredWeight::parts_of(const std::string& name) {
  std::vector<std::string> parts;
  for (const char* suffix : {"", "_packed", "_blocks", "_scale", "_scales", "_scale_inv", "_shape",
                             "_zero_point", "_g_idx"})
    parts.push_back(name + suffix);
  for (const char* own : {"qweight", "qzeros", "scales", "g_idx", "input_scale", "input_zero_point",
                          "activation_scale"})
    parts.push_back(module_of(name) + own);
  return parts;
}

std::string StoredWeight::weight_of(const std::string& tensor) {
  if (tensor.ends_with(".qweight")) return module_of(tensor).append(weight_suffix);
  const bool has_suffix = tensor.ends_with("_packed") || tensor.ends_with("_blocks");
  return has_suffix ? tensor.substr(0, tensor.rfind('_')) : tensor;
}

std::optional<StoredWeight> StoredWeight::find(const Checkpoint& checkpoint,
                                               const QuantizationConfig& config,
                                               const std::string& name) {
  StoredWeight weight;
  weight.name = name;
  weight.packing = config.packing;
  if (config.packing == Packing::mxfp4) {
    if (!checkpoint.find(name + "_blocks")) return std::nullopt;
    weight.read_mxfp4(checkpoint);
  } else if (config.packing == Packing::rows) {
    if (!checkpoint.find(name + "_scale") && !checkpoint.find(name + "_scale_inv"))
      return std::nullopt;
    weight.read_rows(checkpoint, config);
  } else {
    if (!name.ends_with(weight_suffix) || !checkpoint.find(module_of(name) + "qweight"))
      return std::nullopt;
    weight.read_words(checkpoint, config);
  }
  if ((config.has_zero_points && !weight.zero_points_) ||
      (config.has_column_groups && !weight.column_groups_)) {
    fail(Code::format, "the checkpoint lacks the {} of '{}', which its config calls for",
         config.has_zero_points && !weight.zero_points_ ? "zero points" : "g_idx", name);
  }
  if (weight.column_groups_)
    weight.expect("g_idx", *weight.column_groups_, DType::i32, {weight.columns()});
  return weight;
}

void StoredWeight::expect(std::string_view part, const Tensor& tensor, DType dtype,
                          const Shape& sizes) const {
  if (tensor.dtype() == dtype && tensor.shape() == sizes) return;
  fail(Code::format, "the {} of '{}' is {}, but its other tensors call for {}", part, name,
       tensor.desc(), TensorDesc(dtype, sizes));
}

void StoredWeight::set_scales(const Tensor& scales, const QuantizationConfig& config) {
  scales_ = scales;
  const int64_t out = shape[shape.size() - 2];
  if (out > 0 && columns() > 0 && rows() > 0 && scales.shape()[0] % (rows() / out) == 0) {
    group_rows_ = group_size(out, scales.shape()[0] / (rows() / out), config.group_rows);
    group_columns_ = group_size(columns(), groups(), config.group_columns);
    if (group_rows_ > 0 && group_columns_ > 0 &&
        is_floating(scales.dtype()) == (packing != Packing::mxfp4))
      return;
  }
  fail(Code::format, "the scales of '{}' are {}, which does not fit its shape {}", name,
       scales.desc(), shape);
}

/// GPTQ packs a word from the columns of one row, and AWQ from the rows of one column.
void StoredWeight::read_words(const Checkpoint& checkpoint, const QuantizationConfig& config) {
  const std::string module = module_of(name);
  values = checkpoint(module + "qweight", {});
  const Tensor scales = checkpoint(module + "scales", {});
  const Tensor zeros = checkpoint(module + "qzeros", {});
  for (const Tensor& own : {values, scales, zeros}) {
    if (own.shape().size() != 2 || own.numel() == 0)
      fail(Code::format, "a part of '{}' is {}, and not a matrix", name, own.desc());
  }
  const int64_t out = scales.shape()[1];
  const int64_t width = zeros.shape()[1] * word_bits / out;
  if (width != 4 && (width != 8 || packing == Packing::awq))
    fail(Code::unsupported, "'{}' has {} bits, which is not supported", name, width);
  bits = static_cast<int>(width);
  const int64_t in_word = word_bits / bits;
  if (out % in_word != 0)
    fail(Code::format, "the {} rows of '{}' do not fill whole words", out, name);
  const int64_t length = values.shape()[0];
  shape = {out, packing == Packing::awq ? length : length * in_word};
  expect("qweight", values, DType::i32, {length, packing == Packing::awq ? out / in_word : out});
  expect("qzeros", zeros, DType::i32, {scales.shape()[0], out / in_word});
  TensorDesc by_row(scales.dtype(), {out, scales.shape()[0]});
  by_row.strides = {1, out};
  by_row.alignment = scales.desc().alignment;
  set_scales(scales.view(by_row), config);
  zero_points_ = zeros;
  zero_point_offset_ = config.zero_point_offset;
  column_groups_ = checkpoint.find(module + "g_idx");
}

void StoredWeight::read_rows(const Checkpoint& checkpoint, const QuantizationConfig& config) {
  const std::optional<Tensor> packed = checkpoint.find(name + "_packed");
  values = packed ? *packed : checkpoint(name, {});
  shape = packed ? Shape(checkpoint(name + "_shape", {}).to_vector<int64_t>()) : values.shape();
  if (shape.size() != 2 && (packed || shape.size() != 3))
    fail(Code::unsupported, "'{}' is quantised, but its shape {} is not that of a linear layer",
         name, shape);
  if (packed) {
    const int64_t length = std::clamp<int64_t>(columns(), 1, INT32_MAX);
    bits = packed->shape() == Shape{shape[0], divide_up(length * 8, word_bits)} ? 8 : 4;
    expect("weight_packed", values, DType::i32, {shape[0], divide_up(length * bits, word_bits)});
  } else if (values.dtype() != DType::i8 && values.dtype() != DType::f8e4m3) {
    fail(Code::unsupported, "'{}' has scales, but is {} and not i8 or f8e4m3", name, values.desc());
  }
  const std::optional<Tensor> inverse = checkpoint.find(name + "_scale_inv");
  const Tensor scales = inverse ? *inverse : checkpoint(name + "_scale", {});
  const int64_t count = scales.shape().size() < 2 ? 1 : std::max<int64_t>(scales.shape().back(), 1);
  TensorDesc matrix(scales.dtype(), {scales.numel() / count, count});
  matrix.alignment = scales.desc().alignment;
  set_scales(scales.view(matrix), config);
  zero_points_ = checkpoint.find(name + "_zero_point");
  column_groups_ = checkpoint.find(name + "_g_idx");
}

void StoredWeight::read_mxfp4(const Checkpoint& checkpoint) {
  constexpr int64_t block_bytes = 16;
  values = checkpoint(name + "_blocks", {});
  const Tensor exponents = checkpoint(name + "_scales", {});
  std::vector sizes(values.shape().begin(), values.shape().end());
  sizes.resize(3, 0);
  expect("blocks", values, DType::u8, {sizes[0], sizes[1], sizes[2], block_bytes});
  expect("scales", exponents, DType::u8, sizes);
  bits = 4;
  shape = {sizes[0], sizes[1], sizes[2] * block_bytes * 2};
  TensorDesc matrix(DType::u8, {sizes[0] * sizes[1], sizes[2]});
  matrix.alignment = 1;
  set_scales(exponents.view(matrix), {});
}

std::vector<std::int32_t> StoredWeight::column_groups() const {
  std::vector<std::int32_t> all(columns());
  for (int64_t i = 0; i < columns(); ++i) all[i] = static_cast<std::int32_t>(i / group_columns_);
  if (column_groups_) all = column_groups_->to_vector<std::int32_t>();
  const auto [least, most] = std::ranges::minmax(all);
  if (least < 0 || most >= groups())
    fail(Code::format, "the g_idx of '{}' names the group {} of {}", name, least < 0 ? least : most,
         groups());
  return all;
}

std::vector<float> StoredWeight::scales() const {
  std::vector<float> stored = scales_.to_vector<float>();
  if (packing == Packing::mxfp4) {
    constexpr int bias = 127;
    for (float& own : stored) own = std::ldexp(1.F, static_cast<int>(own) - bias);
  }
  if (group_rows_ == 1) return stored;
  const int64_t out = shape[shape.size() - 2];
  std::vector<float> all;
  for (int64_t row = 0; row < rows(); ++row) {
    const int64_t own = row / out * divide_up(out, group_rows_) + row % out / group_rows_;
    all.insert(all.end(), stored.begin() + own * groups(), stored.begin() + (own + 1) * groups());
  }
  return all;
}

/// As unsigned codes, like the packed values.
std::vector<std::uint8_t> StoredWeight::stored_zero_points() const {
  const int middle = 1 << (bits - 1);
  std::vector<std::uint8_t> all(rows() * groups(), middle);
  if (!zero_points_) return all;
  const std::vector<std::int32_t> stored = zero_points_->to_vector<std::int32_t>();
  if (zero_points_->dtype() != DType::i32) {
    if (std::ranges::count(stored, 0) == std::ssize(stored)) return all;
    expect("zero points", *zero_points_, DType::i8, {rows(), groups()});
    std::ranges::transform(stored, all.begin(), [&](int own) { return own + middle; });
    return all;
  }
  const int64_t in_word = word_bits / bits;
  const int64_t words = divide_up(rows(), in_word);
  if (packing == Packing::rows) expect("zero points", *zero_points_, DType::i32, {words, groups()});
  for (int64_t row = 0; row < rows(); ++row) {
    const int64_t own = row % in_word;
    // AWQ has the even rows in a word's low half.
    const int64_t place = packing == Packing::awq ? own % 2 * 4 + own / 2 : own;
    for (int64_t group = 0; group < groups(); ++group) {
      const int64_t at = packing == Packing::rows ? row / in_word * groups() + group
                                                  : group * words + row / in_word;
      const std::uint32_t code = static_cast<std::uint32_t>(stored[at]) >> (place * bits);
      all[row * groups() + group] = (code + zero_point_offset_) % (1U << bits);
    }
  }
  return all;
}

std::vector<std::uint8_t> StoredWeight::zero_points() const {
  if (packing == Packing::mxfp4 || (bits == 8 && !zero_points_)) return {};
  std::vector<std::uint8_t> all = stored_zero_points();
  if (bits == 4) return all;
  if (std::ranges::count(all, 1 << (bits - 1)) != std::ssize(all))
    fail(Code::unsupported, "'{}' has 8 bits and zero points; only symmetric int8 is supported",
         name);
  return {};
}

}  // namespace runner::models
