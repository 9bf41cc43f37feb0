#include "src/formats/node_order.h"

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "src/graph/graph_data.h"

namespace runner {
namespace {

constexpr std::size_t named_in_cycle = 12;

FileNode read_node(const JsonField& json, std::size_t index) {
  FileNode node{json};
  if (const auto name = json.find("name")) node.name = name->string("a node's name");
  node.what = node.name.empty() ? text("node {}", index) : text("node '{}'", node.name);
  json.allow_keys({"name", "op", "params", "inputs", "outputs"}, node.what);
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

void link(std::vector<FileNode>& nodes, const ValuesByName& declared) {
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
  for (FileNode& node : nodes) {
    for (const JsonField& input : node.json.at("inputs", node.what).array("a node's inputs")) {
      const auto maker = input.is_string() ? makers.find(input.string("")) : makers.end();
      if (maker != makers.end()) node.producers.push_back(maker->second);
    }
  }
}

struct Visit {
  std::size_t node = 0;
  std::size_t next_producer = 0;
};

[[noreturn]] void refuse_cycle(const std::vector<FileNode>& nodes, const std::vector<Visit>& path,
                               std::size_t start) {
  std::vector<std::string> steps;
  for (auto visit = std::ranges::find(path, start, &Visit::node); visit != path.end(); ++visit) {
    if (steps.size() == named_in_cycle) {
      steps.push_back(text("{} more", path.end() - visit));
      break;
    }
    steps.push_back(nodes[visit->node].what);
  }
  steps.push_back(nodes[start].what);
  nodes[start].json.refuse(Code::graph, "there is a cycle: {}", join(steps, " needs "));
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
  link(all, declared);

  // Depth first, with a stack of its own: a chain may be a million nodes long.
  enum class Mark : std::uint8_t { unseen, open, done };
  std::vector<Mark> marks(all.size(), Mark::unseen);
  std::vector<FileNode> ordered;
  ordered.reserve(all.size());
  std::vector<Visit> path;
  const auto enter = [&](std::size_t node) {
    if (marks[node] == Mark::open) refuse_cycle(all, path, node);
    if (marks[node] == Mark::done) return;
    marks[node] = Mark::open;
    path.push_back({node});
  };
  for (std::size_t first = 0; first < all.size(); ++first) {
    enter(first);
    while (!path.empty()) {
      Visit& visit = path.back();
      FileNode& node = all[visit.node];
      if (visit.next_producer < node.producers.size()) {
        enter(node.producers[visit.next_producer++]);
      } else {
        marks[visit.node] = Mark::done;
        ordered.push_back(std::move(node));
        path.pop_back();
      }
    }
  }
  return ordered;
}

}  // namespace runner
