#include <algorithm>
#include <deque>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "runner/io.h"
#include "src/base/json.h"
#include "src/base/suggest.h"
#include "src/formats/graph_fields.h"
#include "src/formats/node_order.h"
#include "src/graph/graph_data.h"
#include "src/passes/precision/convert.h"
#include "src/passes/precision/weights.h"

namespace runner {
namespace {

template <class Map>
std::vector<std::string> keys_of(const Map& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.emplace_back(entry.first);
  std::ranges::sort(keys);
  return keys;
}

std::vector<JsonField> section(const JsonField& graph, std::string_view key) {
  const auto list = graph.find(key);
  return list && !list->is_null() ? list->array(text("'{}'", key)) : std::vector<JsonField>();
}

/// The file's graph, or one that it nests. A call sees the graphs of each level around it.
struct Definition {
  JsonField json;
  std::string key;
  const Definition* parent = nullptr;
  std::map<std::string, Definition*, std::less<>> nested{};
  std::optional<Graph> built{};
};

/// A graph under construction, with its values by name.
struct Scope {
  Graph graph;
  ValuesByName values{};

  [[nodiscard]] const Value& named(const JsonField& json, std::string_view what) const {
    const std::string name = json.string(text("a name in {}", what));
    const auto found = values.find(name);
    if (found != values.end()) return found->second;
    json.refuse(Code::graph, "{}: unknown name '{}'{}", what, name, suggest(name, keys_of(values)));
  }

  [[nodiscard]] Operand operand(const JsonField& json, std::string_view what) const {
    if (json.is_null()) return {};
    if (json.is_boolean()) return json.boolean(what);
    if (json.is_integer()) return json.integer(what);
    if (json.is_float()) return json.number(what);
    if (json.is_string()) {
      const std::string name = json.string(what);
      if (spelled_number(name) && !values.contains(name)) return json.number(what);
      return named(json, what);
    }
    const std::string subject = text("an input of {}", what);
    if (!json.find("number")) json.refuse_kind(subject, "a name, a number or null");
    json.allow_keys({"number"}, subject);
    return json.at("number", subject).number(subject);
  }
};

class GraphReader {
 public:
  GraphReader(const Context& context, const WeightSource& weights, std::optional<DType> dtype)
      : context_(context), weights_(weights), target_(dtype) {
    if (dtype) require_precision(*dtype);
    for (const OpDef& def : context.ops()) ops_.emplace(def.name, def);
  }

  Graph read(const JsonField& file) {
    // First, because another format may have other keys.
    if (const auto format = file.find("format")) {
      if (format->integer("'format'") != graph_format) {
        format->refuse(Code::unsupported, "format {} is not supported; this version reads {}",
                       format->dump(), graph_format);
      }
    }
    Definition& root = define(file, "graph", nullptr);
    if (!file.find("format")) {
      file.refuse(Code::format, R"(the graph lacks "format": {})", graph_format);
    }
    const Graph graph = build(root);
    // Graphs that nothing calls are checked all the same, but need no weights.
    unused_ = true;
    for (Definition& definition : definitions_) build(definition);
    return target_ ? convert_precision(context_, graph, *target_) : graph;
  }

 private:
  Definition& define(const JsonField& json, const std::string& key, const Definition* parent) {
    json.allow_keys({"format", "name", "inputs", "states", "constants", "requirements", "nodes",
                     "outputs", "graphs"},
                    parent != nullptr ? text("graph '{}'", key) : "the graph");
    Definition& definition = definitions_.emplace_back(Definition{json, key, parent});
    if (const auto graphs = json.find("graphs"); graphs && !graphs->is_null()) {
      for (const auto& [name, body] : graphs->object("'graphs'")) {
        definition.nested.emplace(name, &define(body, name, &definition));
      }
    }
    return definition;
  }

  const Graph& build(Definition& definition) {
    if (definition.built) return *definition.built;
    open_.push_back(&definition);
    const JsonField& json = definition.json;
    const auto name = json.find("name");
    Scope scope{Graph(name ? name->string("a graph's name") : definition.key, context_)};
    for (const JsonField& entry : section(json, "inputs")) declare(scope, entry, "input");
    for (const JsonField& entry : section(json, "states")) declare(scope, entry, "state");
    for (const JsonField& entry : section(json, "constants")) declare(scope, entry, "constant");
    for (const JsonField& entry : section(json, "requirements")) add_requirement(scope, entry);
    add_nodes(scope, definition);
    for (const JsonField& entry : section(json, "outputs")) add_output(scope, entry);
    open_.pop_back();
    return definition.built.emplace(scope.graph);
  }

  void declare(Scope& scope, const JsonField& entry, std::string_view kind) {
    const auto given = entry.find("name");
    const std::string what =
        given ? text("{} '{}'", kind, given->string("a name")) : text("each {}", kind);
    if (kind == "constant") {
      entry.allow_keys({"name", "dtype", "shape", "key", "value"}, what);
    } else {
      entry.allow_keys({"name", "dtype", "shape"}, what);
    }
    const std::string name = entry.at("name", text("this {}", kind)).string(what);
    const ValueType type = read_type(entry, what);
    const Tensor tensor = kind == "constant" ? read_constant(entry, name, type, what) : Tensor();
    scope.values.emplace(name, entry.blame(what, [&] {
      if (kind == "input") return scope.graph.input(name, type.dtype, type.shape);
      if (kind == "state") return scope.graph.state(name, type.dtype, type.shape);
      return scope.graph.constant(name, tensor);
    }));
  }

  Tensor read_constant(const JsonField& entry, const std::string& name, const ValueType& type,
                       std::string_view what) {
    if (!std::ranges::all_of(type.shape, &Dim::is_static)) {
      entry.refuse(Code::shape, "{}: its shape {} must be all numbers", what, type.shape);
    }
    const auto desc =
        entry.blame(what, [&] { return TensorDesc(type.dtype, to_shape(type.shape)); });
    const auto key = entry.find("key");
    if (const auto value = entry.find("value")) {
      if (key) key->refuse(Code::format, "{} has both a 'key' and a 'value'", what);
      return read_inline(*value, desc, what);
    }
    const std::string stored = key ? key->string(text("the key of {}", what)) : name;
    return entry.blame(
        what, [&] { return unused_ ? Tensor::host(desc.dtype, desc.shape) : fetch(stored, desc); });
  }

  Tensor read_inline(const JsonField& value, TensorDesc desc, std::string_view what) {
    if (desc.numel() <= max_inline_elements && !value.is_array()) filled_elements_ += desc.numel();
    if (filled_elements_ > max_filled_elements) {
      value.refuse(Code::limit,
                   "{}: the constants that are filled with one number exceed the limit of {} "
                   "elements in all; use the op 'full' or a weights file",
                   what, max_filled_elements);
    }
    if (is_converted(desc.dtype)) desc.dtype = DType::f32;
    return read_inline_value(value, desc, what);
  }

  /// Whether the conversion decides the type of such a constant, whatever the file declares.
  [[nodiscard]] bool is_converted(DType dtype) const {
    return target_ && precision::is_convertible(dtype);
  }

  /// Asks once for each key, so that the levels which share a weight hold it once.
  Tensor fetch(const std::string& key, const TensorDesc& desc) {
    auto found = fetched_.find(key);
    if (found == fetched_.end()) {
      if (!weights_) fail(Code::argument, "no weights were given");
      found = fetched_.emplace(key, weights_(key, desc)).first;
    }
    const Tensor& tensor = found->second;
    const bool converts = is_converted(desc.dtype) && is_converted(tensor.dtype());
    if ((tensor.dtype() != desc.dtype && !converts) || tensor.shape() != desc.shape) {
      fail(tensor.shape() != desc.shape ? Code::shape : Code::dtype,
           "it is declared as {}, but the weight '{}' is {}", desc, key, tensor.desc());
    }
    return tensor;
  }

  void add_nodes(Scope& scope, const Definition& definition) {
    const std::vector<FileNode> nodes =
        ordered_nodes(section(definition.json, "nodes"), scope.values);
    std::unordered_set<std::string> taken;
    for (const FileNode& node : nodes) taken.insert(node.name);
    // Names that are yet to come, so that a misspelt one finds its neighbour among them too.
    for (const FileNode& node : nodes) {
      for (const std::string& output : node.outputs) scope.values.emplace(output, Value());
    }
    std::size_t unnamed = 0;
    for (const FileNode& node : nodes) {
      std::string name = node.name;
      if (name.empty()) {
        const std::string op = node.json.at("op", node.what).string("an op");
        for (name = op; !taken.insert(name).second;) name = text("{}_{}", op, ++unnamed);
      }
      const std::vector<Value> results = add_node(scope, definition, node, name);
      for (std::size_t i = 0; i < node.outputs.size(); ++i) {
        scope.values[node.outputs[i]] = results.at(i);
      }
    }
  }

  std::vector<Value> add_node(Scope& scope, const Definition& definition, const FileNode& node,
                              const std::string& name) {
    const JsonField& json = node.json;
    const JsonField op_json = json.at("op", node.what);
    const std::string op_name = op_json.string("an op");
    std::vector<Operand> operands;
    for (const JsonField& input : json.at("inputs", node.what).array("inputs")) {
      operands.push_back(scope.operand(input, node.what));
    }
    if (op_name == "call") {
      const JsonField params = json.at("params", node.what);
      const std::string what = "the params of " + node.what;
      params.allow_keys({"graph"}, what);
      if (const auto keys = json.find("graphs"))
        keys->refuse(Code::format, "{}: a call names its graph in 'params'", node.what);
      const Graph& graph = nested(definition, node, params.at("graph", what));
      return json.blame(node.what,
                        [&] { return scope.graph.call(graph, operands, name, node.outputs); });
    }
    const auto def = ops_.find(op_name);
    if (def == ops_.end()) {
      std::vector<std::string> known = keys_of(ops_);
      known.emplace_back("call");
      op_json.refuse(Code::graph, "{}: unknown op '{}'{}", node.what, op_name,
                     suggest(op_name, known));
    }
    const Op op = read_op(def->second, json.find("params"), node.what);
    std::vector<Graph> bodies;
    for (const JsonField& key : section(json, "graphs"))
      bodies.push_back(nested(definition, node, key));
    return json.blame(node.what, [&] {
      return bodies.empty() ? scope.graph.add(op, operands, name, node.outputs)
                            : scope.graph.nest(op, bodies, operands, name, node.outputs);
    });
  }

  const Graph& nested(const Definition& caller, const FileNode& node, const JsonField& json) {
    const std::string key = json.string("'graph'");
    for (const Definition* level = &caller; level != nullptr; level = level->parent) {
      const auto found = level->nested.find(key);
      if (found == level->nested.end()) continue;
      if (auto open = std::ranges::find(open_, found->second); open != open_.end()) {
        std::string cycle;
        for (; open != open_.end(); ++open) cycle += text("'{}' calls ", (*open)->key);
        json.refuse(Code::graph, "{}: there is a cycle: graph {}'{}'", node.what, cycle, key);
      }
      if (std::ssize(open_) > max_call_depth) {
        json.refuse(Code::limit, "{}: calls are nested more than {} deep", node.what,
                    max_call_depth);
      }
      return build(*found->second);
    }
    std::vector<std::string> known;
    for (const Definition* level = &caller; level != nullptr; level = level->parent) {
      for (const auto& entry : level->nested) known.push_back(entry.first);
    }
    json.refuse(Code::graph, "{}: unknown graph '{}'{}", node.what, key, suggest(key, known));
  }

  static void add_requirement(Scope& scope, const JsonField& entry) {
    const std::string_view what = "a requirement";
    if (!entry.is_string()) entry.allow_keys({"condition", "message"}, what);
    const std::string condition =
        (entry.is_string() ? entry : entry.at("condition", what)).string(what);
    const auto given = entry.find("message");
    const std::string message = given ? given->string("a requirement's message") : "";
    entry.blame(what, [&] { scope.graph.require(condition, message); });
  }

  static void add_output(Scope& scope, const JsonField& entry) {
    const bool renamed = !entry.is_string();
    if (renamed) entry.allow_keys({"name", "value"}, "an output that is not a name");
    const std::string name = (renamed ? entry.at("name", "an output") : entry).string("a name");
    const Value& value = scope.named(renamed ? entry.at("value", "an output") : entry, "'outputs'");
    entry.blame("'outputs'", [&] { scope.graph.output(name, value); });
  }

  const Context& context_;
  const WeightSource& weights_;
  std::optional<DType> target_;
  std::unordered_map<std::string, OpDef> ops_;
  std::deque<Definition> definitions_;
  std::vector<const Definition*> open_;
  TensorMap fetched_;
  std::int64_t filled_elements_ = 0;
  bool unused_ = false;
};

WeightSource source_of(const TensorMap& weights) {
  return [&weights](const std::string& name, const TensorDesc& /*desc*/) {
    const auto found = weights.find(name);
    if (found != weights.end()) return found->second;
    if (weights.empty()) fail(Code::argument, "no weights were given");
    fail(Code::argument, "the weights have no '{}'{}", name, suggest(name, keys_of(weights)));
  };
}

}  // namespace

Graph load_graph(const Context& context, const std::filesystem::path& path,
                 const WeightSource& weights, std::optional<DType> dtype) {
  GraphReader reader(context, weights, dtype);
  return in_file(path, [&] { return reader.read(read_json(path, max_graph_bytes)); });
}

Graph load_graph(const Context& context, const std::filesystem::path& path,
                 const TensorMap& weights, std::optional<DType> dtype) {
  return load_graph(context, path, source_of(weights), dtype);
}

Graph graph_from_json(const Context& context, std::string_view json, const WeightSource& weights,
                      std::optional<DType> dtype) {
  if (json.size() > max_graph_bytes) fail(Code::limit, "the text exceeds the limit of 256 MiB");
  return GraphReader(context, weights, dtype).read(parse_json(json));
}

Graph graph_from_json(const Context& context, std::string_view json, const TensorMap& weights,
                      std::optional<DType> dtype) {
  return graph_from_json(context, json, source_of(weights), dtype);
}

}  // namespace runner
