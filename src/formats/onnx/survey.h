#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>

#include "src/formats/onnx/proto.h"

// What is found out about a model's structure before anything is built.
namespace runner::onnx {

/// The op, after its domain and a dot unless that is ONNX's own.
std::string full_name(const NodeProto& node);
/// A node without a name is called by its op and its place, as in "Conv_3".
std::string name_of(const NodeProto& node, std::ptrdiff_t index);

class Functions {
 public:
  explicit Functions(const ModelProto& model);

  /// Null unless the node calls one.
  [[nodiscard]] const FunctionProto* called_by(const NodeProto& node) const;

 private:
  std::map<std::pair<std::string, std::string>, const FunctionProto*> all_;
};

/// Throws one error that lists every op which is not `known`, with its nodes. Also throws if the
/// model would exceed the limits on nodes and nesting once its functions are inlined.
void survey(const ModelProto& model, const Functions& functions,
            const std::function<bool(const std::string&)>& known);

/// ONNX asks for this order, but some tools that edit models do not keep it.
std::vector<const NodeProto*> in_data_flow_order(const std::vector<NodeProto>& nodes);

}  // namespace runner::onnx
