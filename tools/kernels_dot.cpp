#include <map>

#include "src/base/format.h"
#include "tools/drawings.h"

namespace runner::tools {
namespace {

std::string escaped(std::string_view name) {
  std::string result;
  for (const char letter : label_text(name)) {
    if (letter == '"' || letter == '\\') result += '\\';
    result += letter;
    if (letter == '&') result += "amp;";  // Graphviz reads entities in plain labels too.
  }
  return result;
}

std::string edge(std::string_view from, std::string_view to, const TensorDesc& desc) {
  return text("  {} -> {} [label=\" {}{}\"];\n", from, to, desc.dtype, desc.shape);
}

}  // namespace

std::string kernels_dot(const Plan& plan, std::string_view title) {
  std::string dot = text("digraph plan {{\n  label=\"{}\";\n  labelloc=t;\n", escaped(title));
  std::size_t ports = 0;
  const auto add_port = [&](const NamedDesc& desc, std::string_view shape) {
    std::string id = text("t{}", ports++);
    dot += text("  {} [shape={}, label=\"{}\"];\n", id, shape, escaped(desc.name));
    return id;
  };
  // The node that last wrote each tensor.
  std::map<std::string, std::string> writers;
  for (const NamedDesc& input : plan.inputs()) writers[input.name] = add_port(input, "ellipse");
  for (const NamedDesc& state : plan.states()) writers[state.name] = add_port(state, "cylinder");

  std::size_t index = 0;
  for (const KernelNodeInfo& node : plan.kernels()) {
    const std::string id = text("k{}", index++);
    dot += text("  {} [shape=box, label=\"{}\\n{}\\n{}:{}\"];\n", id, escaped(node.path),
                escaped(node.op.name), escaped(node.kernel), escaped(node.choice));
    for (const NamedDesc& input : node.inputs) {
      if (writers.contains(input.name)) dot += edge(writers.at(input.name), id, input);
    }
    for (const NamedDesc& output : node.outputs) writers[output.name] = id;
  }
  for (const NamedDesc& output : plan.outputs()) {
    const std::string id = add_port(output, "ellipse");
    if (writers.contains(output.name)) dot += edge(writers.at(output.name), id, output);
  }
  return dot + "}\n";
}

}  // namespace runner::tools
