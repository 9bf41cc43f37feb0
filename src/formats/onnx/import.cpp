#include <algorithm>
#include <cctype>
#include <unordered_map>

#include "runner/onnx.h"
#include "src/base/read_file.h"
#include "src/base/utf8.h"
#include "src/formats/onnx/node.h"
#include "src/formats/onnx/survey.h"
#include "src/ops/inference.h"
#include "src/passes/precision/convert.h"

// Walks a model's nodes, inlining its functions.
namespace runner {
namespace onnx {
namespace {

/// Before this, ops broadcast in another way.
constexpr std::int64_t min_opset = 7;
constexpr std::int64_t max_opset = 27;

void check_opset(std::int64_t opset) {
  if (opset == 0) fail(Code::format, "it names no opset of ONNX, so it may be cut short");
  if (opset < min_opset || opset > max_opset)
    fail(Code::unsupported, "it has opset {}; this version reads {} to {}", opset, min_opset,
         max_opset);
}

/// Gives each dimension of the inputs a name that expressions can hold.
class DimNames {
 public:
  explicit DimNames(Import& import) : import_(import) {}

  Dim of(const PortProto& port, std::size_t axis) {
    const auto& [value, name] = (*port.shape)[axis];
    if (value >= 0) return value;
    const auto is_word = [](unsigned char c) { return std::isalpha(c) != 0 || c > 127; };
    // Converters write such names for every size that they do not know.
    if (std::ranges::none_of(name, is_word) || name == "None")
      return import_.new_size(text("{}_{}", port.name, axis));
    if (!named_.contains(name)) named_.emplace(name, import_.new_size(name));
    return named_.at(name);
  }

 private:
  Import& import_;
  std::map<std::string, Dim> named_;
};

/// The names of one graph or one call of a function.
struct Scope {
  Builder& builder;
  Scope* outer = nullptr;  ///< A subgraph sees the names around it.
  std::string prefix{};
  std::int64_t opset = 0;
  Attributes attributes{};  ///< Those of the call.
  std::unordered_map<std::string, Term> terms{};
  /// These are read, or refused, only if something needs them.
  std::unordered_map<std::string, const TensorProto*> initializers{};
  std::unordered_map<std::string, std::string> refusals{};
};

class Importer {
 public:
  Importer(const std::filesystem::path& path, const ModelProto& model)
      : model_(model), functions_(model), weights_(path) {
    survey(model_, functions_, [](const std::string& op) { return translations().contains(op); });
    check_opset(model_.opset);
  }

  /// Where the ranks of an If's results depend on sizes, it tries one branch and then the other.
  Graph import(const Context& context, const std::string& name) {
    constexpr int most_attempts = 32;
    std::optional<Error> first;
    std::optional<std::vector<bool>> guesses = std::vector<bool>();
    for (int attempt = 0; guesses && attempt < most_attempts; ++attempt) {
      Import shared(context, *guesses);
      try {
        return build(shared, name);
      } catch (const Error& error) {
        if (error.code() != Code::shape) throw;
        if (!first) first = error;
      }
      guesses = shared.next_guesses();
    }
    throw Error(*first);
  }

 private:
  Graph build(Import& shared, const std::string& name) {
    Builder builder(shared);
    const GraphProto& graph = model_.graph;
    Scope scope{.builder = builder, .opset = model_.opset};
    declare_initializers(scope, graph);
    DimNames names(shared);
    for (const PortProto& port : graph.inputs) {
      if (scope.initializers.contains(port.name)) continue;
      at_place([&] { return text("the input '{}'", port.name); },
               [&] { scope.terms[port.name] = builder.input(port.name, type_of(port, names)); });
    }
    add_nodes(scope, graph.nodes);
    if (graph.outputs.empty()) fail(Code::graph, "it has no output");
    std::vector<std::pair<std::string, Term>> outputs;
    outputs.reserve(graph.outputs.size());
    for (const PortProto& port : graph.outputs) {
      const Term term = outputs.emplace_back(port.name, output(scope, port)).second;
      if (shared.has_guessed() && port.shape && std::ssize(*port.shape) != term.rank()) {
        fail(Code::shape, "the output '{}' is declared with {} axes, but is {}", port.name,
             port.shape->size(), term.shape());
      }
    }
    return builder.finish(name, {outputs, builder.take_requirements()});
  }

  static ValueType type_of(const PortProto& port, DimNames& names) {
    if (port.type == 0) unsupported("an input that is no tensor");
    if (!port.shape) unsupported("an input of unknown rank");
    if (port.shape->size() > max_rank)
      fail(Code::limit, "it is above the limit of rank {}", max_rank);
    ValueType type{dtype_from(port.type)};
    for (std::size_t axis = 0; axis < port.shape->size(); ++axis)
      type.shape.push_back(names.of(port, axis));
    return type;
  }

  static void declare_initializers(Scope& scope, const GraphProto& graph) {
    for (const TensorProto& tensor : graph.initializers) scope.initializers[tensor.name] = &tensor;
  }

  Term output(Scope& scope, const PortProto& port) {
    const Term term = find(scope, port.name);
    if (!term) fail(Code::graph, "an output has no value");
    return term;
  }

  Term find(Scope& scope, const std::string& name) {
    if (name.empty()) return {};
    if (const auto found = scope.terms.find(name); found != scope.terms.end()) return found->second;
    if (const auto found = scope.initializers.find(name); found != scope.initializers.end()) {
      at_place([&] { return text("the initializer '{}'", name); },
               [&] { bind(scope, name, scope.builder.constant(weights_.read(*found->second))); });
      return scope.terms.at(name);
    }
    if (scope.refusals.contains(name)) unsupported("{}", scope.refusals.at(name));
    if (scope.outer == nullptr)
      fail(Code::graph, "no input, initializer or earlier node gives '{}'", name);
    const Term outer = find(*scope.outer, name);
    return outer && &outer.builder() != &scope.builder ? scope.builder.capture(outer) : outer;
  }

  static void bind(Scope& scope, const std::string& name, const Term& term) {
    if (!scope.terms.emplace(name, term).second) fail(Code::graph, "'{}' is written twice", name);
    if (term) scope.builder.name(term, scope.prefix + name);
  }

  void add_nodes(Scope& scope, const std::vector<NodeProto>& nodes) {
    for (const NodeProto* proto : in_data_flow_order(nodes)) {
      const std::string name = scope.prefix + name_of(*proto, proto - nodes.data());
      at_place([&] { return text("the node '{}' ({})", name, proto->op); },
               [&] {
                 const Terms results = results_of(scope, *proto, name);
                 for (std::size_t i = 0; i < proto->outputs.size(); ++i) {
                   const std::string& own = proto->outputs[i];
                   if (own.empty()) continue;
                   if (i < results.size() && results[i]) {
                     bind(scope, own, results[i]);
                   } else {
                     scope.refusals[own] =
                         text("output {} of the node '{}' ({})", i, name, proto->op);
                   }
                 }
               });
    }
  }

  Terms results_of(Scope& scope, const NodeProto& proto, const std::string& name) {
    Node node{scope.builder, weights_, proto, scope.opset, {}, {}, name};
    node.subgraph = [&](Builder& builder, const char* attribute, const Terms& inputs) {
      return subgraph({builder, &scope, name + "/", scope.opset, scope.attributes}, node, attribute,
                      inputs);
    };
    for (const std::string& input : proto.inputs) node.inputs.push_back(find(scope, input));
    for (const AttributeProto& attribute : proto.attributes) {
      if (attribute.reference.empty()) {
        node.attributes[attribute.name] = &attribute;
      } else if (scope.attributes.contains(attribute.reference)) {
        node.attributes[attribute.name] = scope.attributes.at(attribute.reference);
      }
    }
    if (const FunctionProto* function = functions_.called_by(proto))
      return call(*function, node, name);
    scope.builder.begin_node(name);
    Results results = translations().at(full_name(proto))(node);
    scope.builder.end_node();
    return std::move(results.terms);
  }

  Terms call(const FunctionProto& function, const Node& node, const std::string& name) {
    const NodeProto& signature = function.signature;
    Scope scope{node.builder, nullptr, name + "/",
                function.opset != 0 ? function.opset : node.opset, node.attributes};
    check_opset(scope.opset);
    for (const AttributeProto& own : signature.attributes) scope.attributes.emplace(own.name, &own);
    for (std::size_t i = 0; i < signature.inputs.size(); ++i)
      scope.terms[signature.inputs[i]] = node.optional(i);
    add_nodes(scope, function.nodes);
    Terms results;
    for (std::size_t i = 0; i < signature.outputs.size(); ++i)
      results.push_back(node.wants(i) ? find(scope, signature.outputs[i]) : Term());
    return results;
  }

  Terms subgraph(Scope scope, const Node& node, const char* attribute, const Terms& inputs) {
    const AttributeProto& taken = node.attribute(attribute);
    // The survey has not counted a graph that a function's caller gives.
    const auto is_own = [&](const AttributeProto& own) { return &own == &taken; };
    if (!taken.graph || std::ranges::none_of(node.proto.attributes, is_own))
      unsupported("a subgraph that is not the node's own");
    if (taken.graph->inputs.size() < inputs.size())
      fail(Code::graph, "its graph '{}' must have {} inputs", attribute, inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i)
      bind(scope, taken.graph->inputs[i].name, inputs[i]);
    declare_initializers(scope, *taken.graph);
    add_nodes(scope, taken.graph->nodes);
    Terms results;
    for (const PortProto& port : taken.graph->outputs) results.push_back(output(scope, port));
    return results;
  }

  const ModelProto& model_;
  Functions functions_;
  WeightReader weights_;
};

}  // namespace
}  // namespace onnx

Graph load_onnx(const Context& context, const std::filesystem::path& path,
                std::optional<DType> dtype) {
  if (dtype) require_precision(*dtype);
  return in_file(path, [&] {
    const MappedFile file(path);
    const onnx::ModelProto model = onnx::parse_model(file.view());
    const std::string stem = path.stem();
    const Graph graph = onnx::Importer(path, model).import(context, is_utf8(stem) ? stem : "model");
    return dtype ? convert_precision(context, graph, *dtype) : graph;
  });
}

std::vector<std::filesystem::path> onnx_data_files(const std::filesystem::path& path) {
  return in_file(path, [&] {
    const MappedFile file(path);
    std::vector<std::filesystem::path> files;
    for (const std::string& location : onnx::parse_model(file.view()).data_files)
      files.push_back(onnx::data_file(path, location));
    return files;
  });
}

std::vector<std::string> onnx_ops() {
  std::vector<std::string> names;
  for (const auto& entry : onnx::translations()) names.push_back(entry.first);
  return names;
}

}  // namespace runner
