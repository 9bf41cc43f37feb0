#pragma once

#include <algorithm>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "base/format.h"
#include "runner/plan.h"

// Time by kernel, for `opsrunner bench` and the workload benchmark.
namespace runner::tools {

/// "layer.3/attn/qkv" gives "layer.*/attn/qkv".
inline std::string across_layers(const std::string& path) {
  std::string result;
  for (std::size_t i = 0; i < path.size(); ++i) {
    result += path[i];
    const std::size_t end = path.find_first_not_of("0123456789", i + 1);
    if (path[i] == '.' && end != std::string::npos && end > i + 1 && path[end] == '/') {
      result += '*';
      i = end - 1;
    }
  }
  return result;
}

/// One row for each node, the slowest first. Nodes that differ only in their layer share a row.
inline std::string kernel_table(const std::vector<KernelNodeInfo>& nodes,
                                const std::vector<double>& milliseconds) {
  using PathAndKernel = std::pair<std::string, std::string>;
  struct Row {
    double total = 0;
    std::size_t count = 0;
  };
  std::map<PathAndKernel, Row> groups;
  std::size_t width = 4;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const std::string path = across_layers(nodes[i].path);
    Row& row = groups[{path, text("{}:{}", nodes[i].kernel, nodes[i].choice)}];
    row.total += milliseconds.at(i);
    ++row.count;
    width = std::max(width, path.size());
  }
  std::vector<std::pair<PathAndKernel, Row>> rows(groups.begin(), groups.end());
  std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.total; });

  const double sum = std::accumulate(milliseconds.begin(), milliseconds.end(), 0.0);
  std::string table = text("{:>10} {:>6} {:>5} {:>10}  {:<{}}  kernel\n", "total ms", "share",
                           "count", "each us", "node", width);
  for (const auto& [key, row] : rows) {
    table += text("{:10.4f} {:5.1f}% {:5} {:10.2f}  {:<{}}  {}\n", row.total,
                  sum > 0 ? 100 * row.total / sum : 0.0, row.count,
                  1000 * row.total / static_cast<double>(row.count), key.first, width, key.second);
  }
  return table + text("{:10.4f} in all, with each of {} kernels timed alone\n", sum, nodes.size());
}

}  // namespace runner::tools
