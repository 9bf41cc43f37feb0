#include "src/formats/onnx/proto.h"

#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <set>

#include "src/base/format.h"
#include "src/base/utf8.h"

namespace runner::onnx {
namespace {

using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

constexpr std::size_t max_bytes = std::size_t{1} << 31U;
/// An empty message takes two bytes of the file, and hundreds in memory.
constexpr std::size_t max_fields = 8'000'000;

/// A message's cursor. Each `read` takes the current field if it has this number and a fitting wire
/// type, and returns whether it did.
class Field {
 public:
  Field(std::string_view message, std::size_t& count)
      : reader_(message.data(), message.size()), count_(&count) {}

  /// Calls `visit` at each field, and skips those for which it returns false.
  template <class Visitor>
  void for_each(const Visitor& visit) {
    while (reader_.next()) {
      if (!visit()) reader_.skip();
    }
  }

  bool read(unsigned number, std::string_view& bytes) {
    if (!is(number, Wire::length_delimited)) return false;
    if (++*count_ > max_fields)
      fail(Code::limit, "it has more than the limit of {} messages and names", max_fields);
    const protozero::data_view view = reader_.get_view();
    bytes = {view.data(), view.size()};
    return true;
  }
  bool read(unsigned number, std::string& name) {
    std::string_view bytes;
    if (!read(number, bytes)) return false;
    if (!is_utf8(bytes)) fail(Code::format, "it has a name that is not UTF-8");
    name = bytes;
    return true;
  }
  bool read(unsigned number, std::vector<std::string>& names) {
    return is(number, Wire::length_delimited) && read(number, names.emplace_back());
  }
  bool read(unsigned number, std::int64_t& value) {
    if (!is(number, Wire::varint)) return false;
    value = reader_.get_int64();
    return true;
  }
  bool read(unsigned number, std::vector<std::int64_t>& values) {
    if (is(number, Wire::varint)) return read(number, values.emplace_back());
    if (!is(number, Wire::length_delimited)) return false;
    for (const std::int64_t value : reader_.get_packed_int64()) values.push_back(value);
    return true;
  }
  bool read(unsigned number, std::vector<float>& values) {
    if (is(number, Wire::fixed32)) {
      values.push_back(reader_.get_float());
      return true;
    }
    std::string_view bytes;
    if (!read(number, bytes)) return false;
    for (std::size_t at = 0; at + sizeof(float) <= bytes.size(); at += sizeof(float))
      std::memcpy(&values.emplace_back(), &bytes[at], sizeof(float));
    return true;
  }
  /// Calls `parse` with a cursor on the nested message.
  template <class Parse>
  bool nested(unsigned number, const Parse& parse) {
    std::string_view bytes;
    if (!read(number, bytes)) return false;
    parse(Field(bytes, *count_));
    return true;
  }

  [[nodiscard]] bool is(unsigned number, Wire wire) const {
    return reader_.tag() == number && reader_.wire_type() == wire;
  }

 private:
  pbf_reader reader_;
  std::size_t* count_;
};

std::string normal_domain(std::string domain) {
  return domain == "ai.onnx" ? "" : std::move(domain);
}

void parse_opset(Field f, std::int64_t& opset) {
  std::string domain;
  std::int64_t version = 0;
  f.for_each([&] { return f.read(1, domain) || f.read(2, version); });
  if (normal_domain(domain).empty()) opset = version;
}

void parse_shape(Field f, std::vector<PortProto::Size>& shape) {
  f.for_each([&] {
    return f.nested(1, [&](Field axis) {
      PortProto::Size& size = shape.emplace_back();
      axis.for_each([&] { return axis.read(1, size.value) || axis.read(2, size.name); });
    });
  });
}

PortProto parse_port(Field f) {
  PortProto port;
  const auto parse_tensor_type = [&](Field type) {
    type.for_each([&] {
      return type.read(1, port.type) ||
             type.nested(2, [&](Field shape) { parse_shape(shape, port.shape.emplace()); });
    });
  };
  f.for_each([&] {
    return f.read(1, port.name) || f.nested(2, [&](Field type) {
      type.for_each([&] { return type.nested(1, parse_tensor_type); });
    });
  });
  return port;
}

class Parser {
 public:
  ModelProto model(std::string_view bytes) {
    ModelProto result;
    bool has_graph = false;
    Field f(bytes, fields_);
    f.for_each([&] {
      has_graph = has_graph || f.is(7, Wire::length_delimited);
      return f.nested(7, [&](Field own) { result.graph = graph(own, 0); }) ||
             f.nested(8, [&](Field own) { parse_opset(own, result.opset); }) ||
             f.nested(25, [&](Field own) { result.functions.push_back(function(own)); });
    });
    if (!has_graph) fail(Code::format, "it has no graph, so it is no ONNX model or is cut short");
    result.data_files.assign(data_files_.begin(), data_files_.end());
    return result;
  }

 private:
  TensorProto tensor(Field f) {
    TensorProto result;
    std::int64_t location = 0;
    const auto parse_entry = [&](Field entry) {
      std::string key;
      std::string value;
      entry.for_each([&] { return entry.read(1, key) || entry.read(2, value); });
      result.external[key] = value;
    };
    f.for_each([&] {
      return f.read(1, result.dims) || f.read(2, result.type) || f.read(4, result.floats) ||
             f.read(5, result.integers) || f.read(7, result.integers) || f.read(8, result.name) ||
             f.read(9, result.raw) || f.nested(13, parse_entry) || f.read(14, location);
    });
    result.is_external = location == 1;
    if (result.is_external) data_files_.insert(result.external["location"]);
    return result;
  }

  AttributeProto attribute(Field f, int depth) {
    AttributeProto result;
    std::string_view bytes;
    const auto parse_tensor = [&](Field own) {
      result.tensor = std::make_shared<const TensorProto>(tensor(own));
    };
    const auto parse_graph = [&](Field own) {
      result.graph = std::make_shared<const GraphProto>(graph(own, depth + 1));
    };
    std::int64_t kind = 0;
    f.for_each([&] {
      return f.read(1, result.name) || f.read(2, result.floats) || f.read(3, result.integers) ||
             f.read(4, bytes) || f.nested(5, parse_tensor) || f.nested(6, parse_graph) ||
             f.read(7, result.floats) || f.read(8, result.integers) || f.read(20, kind) ||
             f.read(9, result.words) || f.read(21, result.reference);
    });
    // A writer may leave out a single float or integer that is 0.
    if (kind == 1) result.floats.resize(1);
    if (kind == 2) result.integers.resize(1);
    if (is_utf8(bytes)) result.text = bytes;
    return result;
  }

  NodeProto node(Field f, int depth) {
    NodeProto result;
    f.for_each([&] {
      return f.read(1, result.inputs) || f.read(2, result.outputs) || f.read(3, result.name) ||
             f.read(4, result.op) || f.read(7, result.domain) || f.read(8, result.overload) ||
             f.nested(5, [&](Field own) { result.attributes.push_back(attribute(own, depth)); });
    });
    result.domain = normal_domain(result.domain);
    return result;
  }

  GraphProto graph(Field f, int depth) {
    if (depth > max_depth)
      fail(Code::limit, "its graphs nest deeper than the limit of {}", max_depth);
    GraphProto result;
    f.for_each([&] {
      if (f.is(15, Wire::length_delimited)) fail(Code::unsupported, "it has sparse initializers");
      return f.nested(1, [&](Field own) { result.nodes.push_back(node(own, depth)); }) ||
             f.nested(5, [&](Field own) { result.initializers.push_back(tensor(own)); }) ||
             f.nested(11, [&](Field own) { result.inputs.push_back(parse_port(own)); }) ||
             f.nested(12, [&](Field own) { result.outputs.push_back(parse_port(own)); });
    });
    return result;
  }

  FunctionProto function(Field f) {
    FunctionProto result;
    NodeProto& signature = result.signature;
    f.for_each([&] {
      return f.read(1, signature.op) || f.read(4, signature.inputs) ||
             f.read(5, signature.outputs) || f.read(10, signature.domain) ||
             f.read(13, signature.overload) ||
             f.nested(7, [&](Field own) { result.nodes.push_back(node(own, 0)); }) ||
             f.nested(9, [&](Field own) { parse_opset(own, result.opset); }) ||
             f.nested(11, [&](Field own) { signature.attributes.push_back(attribute(own, 0)); });
    });
    signature.domain = normal_domain(signature.domain);
    return result;
  }

  std::size_t fields_ = 0;
  std::set<std::string> data_files_;
};

}  // namespace

ModelProto parse_model(std::string_view bytes) {
  if (bytes.size() > max_bytes)
    fail(Code::limit, "it exceeds ONNX's limit of 2 GiB; save its weights as external data");
  if (bytes.starts_with("version https://git-lfs"))
    fail(Code::format, "it is a Git LFS pointer, not the model; `git lfs pull` fetches that");
  try {
    return Parser().model(bytes);
  } catch (const protozero::end_of_buffer_exception&) {
    fail(Code::format, "it is cut short, or is no ONNX model");
  } catch (const protozero::exception&) {
    fail(Code::format, "it is damaged, or is no ONNX model");
  }
}

}  // namespace runner::onnx
