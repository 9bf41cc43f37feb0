#pragma once

#include <string>
#include <vector>

#include "measure/tables.h"
#include "runner/graph.h"
#include "runner/plan.h"
#include "src/base/escape.h"
#include "src/base/format.h"

// What the commands' reports have in common as text and as JSON.
namespace runner::tools {

/// An output, or a state as the run left it.
struct Result {
  std::string name;
  Tensor tensor;
  double error = 0;
  double tolerance = 0;

  [[nodiscard]] bool agrees() const { return error <= tolerance; }
};

/// For each kernel node, or empty if they were not asked for.
using Candidates = std::vector<std::vector<std::string>>;

inline std::string heading(const Graph& graph, Device device, const DimValues& sizes) {
  const std::string dims = format_dims(sizes);
  return text("{} on {}{}{}\n", escape_controls(graph.name()), device, dims.empty() ? "" : " at ",
              dims);
}

inline std::string label_of(const KernelNodeInfo& node) { return node.kernel + ":" + node.choice; }

/// A paragraph for each fallback kernel and set of reasons. Empty if no node runs on a fallback.
std::string fallback_notes(const std::vector<KernelNodeInfo>& nodes);

}  // namespace runner::tools
