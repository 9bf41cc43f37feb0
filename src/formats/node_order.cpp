#include "src/formats/node_order.h"

#include <string_view>
#include <unordered_map>
#include <utility>

#include "src/formats/dependency_order.h"
#include "src/graph/graph_data.h"

namespace runner {
namespace {

constexpr std::size_t named_in_cycle = 12;

FileNode read_node(const JsonField& json, std::size_t index) {
  FileNode node{json};
  if (const auto name = json.find("name")) node.name = name->string("a node's name");
  node.what = node.name.empty() ? text("node {}", index) : text("node '{}'", node.name);
  json.allow_keys({"name", "op", "params", "graphs", "inputs", "outputs"}, node.what);
  if (!json.find("outputs") && !node.name.empty()) {
    node.outputs.push_back(node.name);
    return node;
  }
  const std::string what = "the outputs of " + node.what;
  for (const JsonField& output : json.at("outputs", node.what).array(what)) {
    node.outputs.push_back(output.string("each of " + what));
    if (node.outputs.back().empty()) output.refuse(Code::graph, "one of {} has no name", what);
  }
  return node;
}

Producers link(const std::vector<FileNode>& nodes, const ValuesByName& declared) {
  std::unordered_map<std::string_view, std::size_t> makers;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].outputs) {
      if (declared.contains(name)) {
        nodes[i].json.refuse(Code::graph,
                             "{}: '{}' is already declared; an output needs a new name",
                             nodes[i].what, name);
      }
      if (const auto [other, fresh] = makers.emplace(name, i); !fresh) {
        nodes[i].json.refuse(Code::graph, "{}: '{}' is already an output of {}", nodes[i].what,
                             name, nodes[other->second].what);
      }
    }
  }
  Producers producers;
  for (const FileNode& node : nodes) {
    std::vector<std::size_t>& own = producers.emplace_back();
    for (const JsonField& input : node.json.at("inputs", node.what).array("a node's inputs")) {
      const auto maker = input.is_string() ? makers.find(input.string("")) : makers.end();
      if (maker != makers.end()) own.push_back(maker->second);
    }
  }
  return producers;
}

[[noreturn]] void refuse_cycle(const std::vector<FileNode>& nodes,
                               std::span<const std::size_t> cycle) {
  std::vector<std::string> steps;
  for (const std::size_t node : cycle) {
    if (steps.size() == named_in_cycle) {
      steps.push_back(text("{} more", cycle.size() - named_in_cycle));
      break;
    }
    steps.push_back(nodes[node].what);
  }
  const FileNode& start = nodes[cycle.front()];
  steps.push_back(start.what);
  start.json.refuse(Code::graph, "there is a cycle: {}", join(steps, " needs "));
}

}  // namespace

std::vector<FileNode> ordered_nodes(const std::vector<JsonField>& nodes,
                                    const ValuesByName& declared) {
  if (std::ssize(nodes) > max_nodes) {
    fail(Code::limit, "{} nodes exceed the limit of {}", nodes.size(), max_nodes);
  }
  std::vector<FileNode> all;
  all.reserve(nodes.size());
  for (const JsonField& json : nodes) all.push_back(read_node(json, all.size()));
  const auto refuse = [&](std::span<const std::size_t> cycle) { refuse_cycle(all, cycle); };
  std::vector<FileNode> ordered;
  ordered.reserve(all.size());
  for (const std::size_t node : dependency_order(link(all, declared), refuse))
    ordered.push_back(std::move(all[node]));
  return ordered;
}

}  // namespace runner
