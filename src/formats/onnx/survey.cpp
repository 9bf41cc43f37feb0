#include "src/formats/onnx/survey.h"

#include <algorithm>
#include <unordered_map>

#include "src/base/format.h"
#include "src/formats/dependency_order.h"
#include "src/graph/graph_data.h"

namespace runner::onnx {
namespace {

constexpr std::size_t most_named = 3;

class Survey {
 public:
  Survey(const Functions& functions, const std::function<bool(const std::string&)>& known)
      : functions_(functions), known_(known) {}

  /// The number of nodes, and how deep they nest.
  struct Extent {
    std::int64_t nodes = 0;
    int depth = 0;
  };

  Extent visit(const std::vector<NodeProto>& nodes, int depth) {
    Extent whole;
    const auto add = [&](const Extent& part, int levels) {
      whole = {whole.nodes + part.nodes, std::max(whole.depth, part.depth + levels)};
      if (whole.nodes > max_nodes)
        fail(Code::limit, "it is above the limit of {} nodes", max_nodes);
      if (depth + whole.depth > max_depth)
        fail(Code::limit, "its functions and graphs nest deeper than the limit of {}", max_depth);
    };
    for (const NodeProto& node : nodes) {
      add({1}, 0);
      for (const AttributeProto& attribute : node.attributes) {
        if (attribute.graph) add(visit(attribute.graph->nodes, depth + 1), 1);
      }
      if (const FunctionProto* function = functions_.called_by(node)) {
        if (!extents_.contains(function))
          extents_.emplace(function, visit(function->nodes, depth + 1));
        add(extents_.at(function), 1);
      } else if (!known_(full_name(node))) {
        missing_[full_name(node)].push_back(text("'{}'", name_of(node, &node - nodes.data())));
      }
    }
    return whole;
  }

  void refuse_missing_ops() {
    std::vector<std::string> parts;
    for (auto& [op, nodes] : missing_) {
      const std::size_t more = nodes.size() - std::min(nodes.size(), most_named);
      nodes.resize(nodes.size() - more);
      parts.push_back(
          text("{} ({}{})", op, join(nodes), more == 0 ? "" : text(" and {} more", more)));
    }
    if (!parts.empty())
      fail(Code::unsupported, "these ops are not supported: {}", join(parts, "; "));
  }

 private:
  const Functions& functions_;
  const std::function<bool(const std::string&)>& known_;
  std::map<const FunctionProto*, Extent> extents_;
  std::map<std::string, std::vector<std::string>> missing_;
};

/// Adds the names that a node reads, also those in its graphs.
void add_reads(const NodeProto& node, std::vector<std::string_view>& names) {
  names.insert(names.end(), node.inputs.begin(), node.inputs.end());
  for (const AttributeProto& attribute : node.attributes) {
    if (!attribute.graph) continue;
    for (const NodeProto& inner : attribute.graph->nodes) add_reads(inner, names);
    for (const PortProto& output : attribute.graph->outputs) names.emplace_back(output.name);
  }
}

}  // namespace

std::string full_name(const NodeProto& node) {
  return node.domain.empty() ? node.op : text("{}.{}", node.domain, node.op);
}

std::string name_of(const NodeProto& node, std::ptrdiff_t index) {
  return node.name.empty() ? text("{}_{}", node.op, index) : node.name;
}

Functions::Functions(const ModelProto& model) {
  for (const FunctionProto& function : model.functions)
    all_[{full_name(function.signature), function.signature.overload}] = &function;
}

const FunctionProto* Functions::called_by(const NodeProto& node) const {
  const auto found = all_.find({full_name(node), node.overload});
  return found != all_.end() ? found->second : nullptr;
}

void survey(const ModelProto& model, const Functions& functions,
            const std::function<bool(const std::string&)>& known) {
  Survey own(functions, known);
  own.visit(model.graph.nodes, 0);
  own.refuse_missing_ops();
}

std::vector<const NodeProto*> in_data_flow_order(const std::vector<NodeProto>& nodes) {
  std::unordered_map<std::string_view, std::size_t> makers;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].outputs) makers.emplace(name, i);
  }
  makers.erase("");
  Producers producers(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    std::vector<std::string_view> reads;
    add_reads(nodes[i], reads);
    for (const std::string_view name : reads) {
      if (const auto maker = makers.find(name); maker != makers.end())
        producers[i].push_back(maker->second);
    }
  }
  std::vector<const NodeProto*> order;
  order.reserve(nodes.size());
  // One node of a cycle then reads an unknown name, and is refused for that.
  for (const std::size_t i : dependency_order(producers, [](auto /*cycle*/) {}))
    order.push_back(&nodes[i]);
  return order;
}

}  // namespace runner::onnx
