#include "src/graph/graph_data.h"

#include <map>
#include <set>

#include "src/base/format.h"

// The constants of all levels of a graph.
namespace runner {
namespace {

class ConstantKeys {
 public:
  void visit(const GraphData& graph) {
    if (!visited_.insert(&graph).second) return;
    for (const ValueId id : graph.constants) {
      const GraphData::ValueData& value = graph.values[id];
      std::string key = value.name;
      if (!claim(key, value.tensor)) key = text("{}/{}", graph.name, value.name);
      while (!claim(key, value.tensor)) key = text("{}.{}/{}", graph.name, ++suffix_, value.name);
      result.push_back({&graph, id, std::move(key)});
    }
    for (const GraphData::Node& node : graph.nodes) {
      for (const auto& nested : node.nested()) visit(*nested);
    }
  }

  std::vector<KeyedConstant> result;

 private:
  bool claim(const std::string& key, const Tensor& tensor) {
    const Tensor& holder = *holders_.emplace(key, &tensor).first->second;
    return holder.data() == tensor.data() && holder.desc() == tensor.desc();
  }

  std::set<const GraphData*> visited_;
  std::map<std::string, const Tensor*> holders_;
  std::size_t suffix_ = 0;
};

}  // namespace

std::vector<KeyedConstant> keyed_constants(const GraphData& graph) {
  ConstantKeys keys;
  keys.visit(graph);
  return std::move(keys.result);
}

TensorMap Graph::constants() const {
  TensorMap tensors;
  const auto data = snapshot(*this);
  for (const auto& [graph, value, key] : keyed_constants(*data)) {
    tensors.emplace(key, graph->values[value].tensor);
  }
  return tensors;
}

}  // namespace runner
