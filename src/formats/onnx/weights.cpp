#include "src/formats/onnx/weights.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "src/base/arithmetic.h"
#include "src/base/read_file.h"
#include "src/core/layout.h"

namespace runner::onnx {
namespace {

namespace fs = std::filesystem;

std::size_t number_in(const TensorProto& proto, const std::string& key, std::size_t absent) {
  const auto entry = proto.external.find(key);
  if (entry == proto.external.end()) return absent;
  const std::string& digits = entry->second;
  std::size_t number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size())
    fail(Code::format, "the {} of its external data is '{}'", key, digits);
  return number;
}

bool lies_in(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// The elements that a file lists one by one.
Tensor from_list(const TensorProto& proto, const TensorDesc& desc) {
  const std::size_t listed = desc.dtype == DType::f32 ? proto.floats.size() : proto.integers.size();
  if (listed != static_cast<std::size_t>(desc.numel()))
    fail(Code::format, "it is {}, but has {} values", desc, listed);
  if (desc.dtype == DType::f32) return Tensor::from(desc.shape, proto.floats);
  Tensor tensor = Tensor::host(desc.dtype, desc.shape);
  auto* bytes = static_cast<std::byte*>(tensor.data());
  for (std::size_t i = 0; i < listed; ++i)
    std::memcpy(bytes + i * size_of(desc.dtype), &proto.integers[i], size_of(desc.dtype));
  return tensor;
}

}  // namespace

DType dtype_from(std::int64_t type) {
  using enum DType;
  constexpr std::array<std::pair<std::int64_t, DType>, 8> known{
      {{1, f32}, {2, u8}, {3, i8}, {6, i32}, {7, i64}, {9, boolean}, {10, f16}, {16, bf16}}};
  for (const auto& [number, dtype] : known) {
    if (number == type) return dtype;
  }
  constexpr std::array names{"undefined",
                             "",
                             "",
                             "",
                             "uint16",
                             "int16",
                             "",
                             "",
                             "string",
                             "",
                             "",
                             "double",
                             "uint32",
                             "uint64",
                             "complex64",
                             "complex128",
                             "",
                             "float8e4m3fn",
                             "float8e4m3fnuz",
                             "float8e5m2",
                             "float8e5m2fnuz",
                             "uint4",
                             "int4",
                             "float4e2m1",
                             "float8e8m0",
                             "uint2",
                             "int2"};
  fail(Code::unsupported, "the type {} is not supported",
       type >= 0 && type < std::ssize(names) ? names.at(type) : std::to_string(type));
}

fs::path data_file(const fs::path& model, const std::string& location) {
  const fs::path relative = fs::path(location).lexically_normal();
  const fs::path folder = fs::absolute(model).parent_path();
  fs::path path = folder / relative;
  const auto resolved = [](const fs::path& own) {
    std::error_code error;
    fs::path result = fs::weakly_canonical(own, error);
    if (error) fail(Code::io, "{}: cannot read it: {}", own, error.message());
    return result;
  };
  // A model hub's cache links both a model and its data to files in one other folder.
  const auto is_near = [&] {
    const fs::path target = resolved(path);
    return lies_in(target, resolved(folder)) ||
           target.parent_path() == resolved(model).parent_path();
  };
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos || !is_near()) {
    fail(Code::format, "the external data '{}' lies outside the model's folder", location.c_str());
  }
  return path;
}

std::string_view WeightReader::external_bytes(const TensorProto& proto, std::size_t count) {
  const std::string& location = proto.external.at("location");
  if (!files_.contains(location)) {
    const fs::path path = data_file(model_, location);
    in_file(path, [&] { files_.try_emplace(location, path); });
  }
  const std::string_view file = files_.at(location).view();
  const std::size_t offset = number_in(proto, "offset", 0);
  const std::size_t length = number_in(proto, "length", count);
  if (offset > file.size() || length > file.size() - offset) {
    fail(Code::format, "'{}' is cut short: it has {} bytes, and this tensor takes {} from {} on",
         location, file.size(), length, offset);
  }
  return file.substr(offset, length);
}

Weight WeightReader::read(const TensorProto& proto) {
  const DType dtype = dtype_from(proto.type);
  if (proto.dims.size() > max_rank) fail(Code::limit, "it is above the limit of rank {}", max_rank);
  Shape shape;
  auto span = static_cast<std::int64_t>(size_of(dtype));
  for (const std::int64_t size : proto.dims) {
    if (size < 0) fail(Code::format, "it has the size {}", size);
    span = checked_multiply(span, std::max<std::int64_t>(size, 1));
    shape.push_back(size);
  }
  const TensorDesc desc(dtype, shape);
  Weight weight{desc, {}};
  if (proto.is_external || !proto.raw.empty()) {
    const std::string_view raw =
        proto.is_external ? external_bytes(proto, desc.bytes()) : proto.raw;
    if (raw.size() != desc.bytes())
      fail(Code::format, "it is {}, but has {} bytes", desc, raw.size());
    weight.bytes = Tensor::borrow(const_cast<char*>(raw.data()), {DType::u8, {std::ssize(raw)}},
                                  Device::cpu());
  } else {
    weight.bytes = bytes_of(from_list(proto, desc));
  }
  const auto* first = static_cast<const std::uint8_t*>(weight.bytes.data());
  if (dtype == DType::boolean &&
      std::any_of(first, first + desc.bytes(), [](int x) { return x > 1; }))
    fail(Code::format, "a bool is neither 0 nor 1");
  return weight;
}

}  // namespace runner::onnx
