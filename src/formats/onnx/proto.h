#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The parts of ONNX's messages that inference needs. Their views point into the file.
namespace runner::onnx {

/// How deep subgraphs and calls of functions may nest.
inline constexpr int max_depth = 32;

struct TensorProto {
  std::string name;
  std::int64_t type = 0;
  std::vector<std::int64_t> dims;
  std::string_view raw;
  std::vector<float> floats;
  std::vector<std::int64_t> integers;  ///< Also the bits of 16-bit and 8-bit floats.
  bool is_external = false;
  std::map<std::string, std::string> external;
};

struct GraphProto;

struct AttributeProto {
  std::string name;
  std::string reference;  ///< In a function: the caller's attribute that this one stands for.
  std::vector<float> floats;
  std::vector<std::int64_t> integers;
  std::string text;
  std::vector<std::string> words;
  std::shared_ptr<const TensorProto> tensor;
  std::shared_ptr<const GraphProto> graph;
};

struct NodeProto {
  std::string name;
  std::string domain;  ///< Empty for ONNX's own.
  std::string op;
  std::string overload;
  std::vector<std::string> inputs;  ///< An empty name is an operand that is left out.
  std::vector<std::string> outputs;
  std::vector<AttributeProto> attributes;
};

struct PortProto {
  struct Size {
    std::int64_t value = -1;
    std::string name;
  };

  std::string name;
  std::int64_t type = 0;  ///< 0 unless it is a tensor.
  std::optional<std::vector<Size>> shape;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<PortProto> inputs;
  std::vector<PortProto> outputs;
};

struct FunctionProto {
  /// Its name, domain and formal parameters, and the attributes that have defaults.
  NodeProto signature;
  std::vector<NodeProto> nodes;
  std::int64_t opset = 0;  ///< Of ONNX's own domain, or 0.
};

struct ModelProto {
  GraphProto graph;
  std::vector<FunctionProto> functions;
  std::int64_t opset = 0;
  std::vector<std::string> data_files;  ///< As its tensors spell them.
};

/// Throws if the bytes are no whole ONNX model, or exceed a limit.
ModelProto parse_model(std::string_view bytes);

}  // namespace runner::onnx
