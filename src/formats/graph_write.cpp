#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <unordered_map>

#include "runner/io.h"
#include "src/base/json.h"
#include "src/base/output_file.h"
#include "src/formats/graph_fields.h"
#include "src/graph/graph_data.h"

namespace runner {
namespace {

Json write_dim(const Dim& dim) {
  return dim.is_static() ? Json(dim.value()) : Json(to_string(dim));
}

struct ParamWriter {
  Json operator()(std::monostate /*none*/) const { return nullptr; }
  Json operator()(DType dtype) const { return to_string(dtype); }
  Json operator()(const Dim& dim) const { return write_dim(dim); }
  Json operator()(const Dims& dims) const {
    Json list = Json::array();
    for (const Dim& dim : dims) list.push_back(write_dim(dim));
    return list;
  }
  Json operator()(const auto& plain) const { return plain; }
};

Json declaration(const GraphData::ValueData& value) {
  return {{"name", value.name},
          {"dtype", to_string(value.type.dtype)},
          {"shape", ParamWriter()(value.type.shape)}};
}

/// `shadowed`: a value of this graph has a name such as "inf", which would win over the number.
Json write_operand(const GraphData& graph, const GraphData::Input& input, bool shadowed) {
  if (const auto* id = std::get_if<ValueId>(&input)) {
    return *id == no_value ? Json() : Json(graph.values[static_cast<std::size_t>(*id)].name);
  }
  if (const auto* truth = std::get_if<bool>(&input)) return *truth;
  if (const auto* integer = std::get_if<std::int64_t>(&input)) return *integer;
  const double real = std::get<double>(input);
  return shadowed && !std::isfinite(real) ? Json{{"number", real}} : Json(real);
}

class GraphWriter {
 public:
  Json write(const GraphData& root) {
    for (KeyedConstant& constant : keyed_constants(root)) {
      constant_keys_[{constant.graph, constant.value}] = std::move(constant.key);
    }
    Json file{{"format", graph_format}, {"name", root.name}};
    write_body(root, file);
    if (!nested_.empty()) file["graphs"] = object_of(std::move(nested_));
    return file;
  }

 private:
  /// Writes a nested graph when it is first met. All levels share the file's one "graphs".
  std::string graph_key(const GraphData& graph) {
    if (const auto found = graph_keys_.find(&graph); found != graph_keys_.end()) {
      return found->second;
    }
    std::string key = graph.name;
    while (!taken_.insert(key).second) key = text("{}#{}", graph.name, ++repeats_[graph.name] + 1);
    graph_keys_.emplace(&graph, key);
    Json body = Json::object();
    if (key != graph.name) body["name"] = graph.name;
    write_body(graph, body);
    nested_.emplace_back(key, std::move(body));
    return key;
  }

  Json write_node(const GraphData& graph, const GraphData::Node& node, bool shadowed) {
    Json params = write_params(node.op);
    if (node.callee) params["graph"] = graph_key(*node.callee);
    Json inputs = Json::array();
    for (const auto& input : node.inputs) inputs.push_back(write_operand(graph, input, shadowed));
    Json outputs = Json::array();
    for (const ValueId id : node.outputs) outputs.push_back(write_operand(graph, id, shadowed));

    Json result{{"name", node.name}, {"op", node.op.name}};
    if (!params.empty()) result["params"] = std::move(params);
    for (const auto& body : node.bodies) result["graphs"].push_back(graph_key(*body));
    result["inputs"] = std::move(inputs);
    result["outputs"] = std::move(outputs);
    return result;
  }

  void write_body(const GraphData& graph, Json& body) {
    const auto value = [&](ValueId id) -> const GraphData::ValueData& {
      return graph.values[static_cast<std::size_t>(id)];
    };
    const auto declare = [&](const char* section, const std::vector<ValueId>& ids) {
      Json list = Json::array();
      for (const ValueId id : ids) {
        Json entry = declaration(value(id));
        const auto key = constant_keys_.find({&graph, id});
        if (key != constant_keys_.end() && key->second != value(id).name) {
          entry["key"] = key->second;
        }
        list.emplace_back(std::move(entry));
      }
      if (!list.empty()) body[section] = std::move(list);
    };
    declare("inputs", graph.inputs);
    declare("states", graph.states);
    declare("constants", graph.constants);

    bool shadowed = false;
    for (const auto& each : graph.values) shadowed = shadowed || spelled_number(each.name);
    Json nodes = Json::array();
    for (const auto& node : graph.nodes) nodes.push_back(write_node(graph, node, shadowed));
    body["nodes"] = std::move(nodes);

    for (const auto& [condition, message] : graph.requirements) {
      const std::string words = to_string(condition);
      body["requirements"].push_back(
          message.empty() ? Json(words) : Json{{"condition", words}, {"message", message}});
    }
    Json outputs = Json::array();
    for (const auto& [name, id] : graph.outputs) {
      const std::string& source = value(id).name;
      outputs.push_back(name == source ? Json(name) : Json{{"name", name}, {"value", source}});
    }
    body["outputs"] = std::move(outputs);
  }

  std::map<std::pair<const GraphData*, ValueId>, std::string> constant_keys_;
  std::unordered_map<const GraphData*, std::string> graph_keys_;
  std::set<std::string> taken_;
  std::map<std::string, std::size_t> repeats_;
  JsonMembers nested_;
};

/// Gives each node and declaration one line, so that a saved graph is easy to read and to compare.
std::string lay_out(const Json& json, const std::string& new_line) {
  if (!json.is_structured() || json.empty()) return compact(json);
  const std::string inner = new_line + "  ";
  std::string lines(1, json.is_array() ? '[' : '{');
  for (auto item = json.begin(); item != json.end(); ++item) {
    lines.append(item == json.begin() ? "" : ",").append(inner);
    lines += json.is_array() ? compact(*item) : compact(item.key()) + ": " + lay_out(*item, inner);
  }
  return lines + new_line + (json.is_array() ? ']' : '}');
}

}  // namespace

Json write_params(const Op& op) {
  Json params = Json::object();
  for (const Param& param : op.params) params[param.name] = std::visit(ParamWriter(), param.value);
  return params;
}

std::string graph_to_json(const Graph& graph) {
  std::string json = lay_out(GraphWriter().write(*snapshot(graph)), "\n") + '\n';
  if (json.size() > max_graph_bytes) {
    fail(Code::limit, "graph '{}' exceeds the limit of 256 MiB for a graph file", graph.name());
  }
  return json;
}

void save_graph(const std::filesystem::path& path, const Graph& graph) {
  const std::string json = graph_to_json(graph);
  OutputFile file(path);
  file.write(json);
  file.commit();
}

}  // namespace runner
