#pragma once

#include <algorithm>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "measure/roofline.h"
#include "measure/tables.h"
#include "runner/plan.h"
#include "src/base/escape.h"
#include "src/base/format.h"

// Time by kernel, for `opsrunner bench` and the workload benchmark.
namespace runner::tools {

/// "layer.3/attn/qkv" gives "layer.*/attn/qkv", and "layers.3.mlp" gives "layers.*.mlp".
inline std::string across_layers(const std::string& path) {
  std::string result;
  for (std::size_t i = 0; i < path.size(); ++i) {
    result += path[i];
    const std::size_t end = path.find_first_not_of("0123456789", i + 1);
    if (path[i] == '.' && end != std::string::npos && end > i + 1 &&
        (path[end] == '/' || path[end] == '.')) {
      result += '*';
      i = end - 1;
    }
  }
  return result;
}

/// One row for each node, the slowest first. Nodes that differ only in their layer share a row.
inline std::string kernel_table(const std::vector<KernelNodeInfo>& nodes,
                                const std::vector<double>& milliseconds, Roofline& roofline) {
  using PathAndKernel = std::pair<std::string, std::string>;
  struct Row {
    double total = 0;
    double floor = 0;
    double bytes = 0;
    double operations = 0;
    std::size_t count = 0;
  };
  std::map<PathAndKernel, Row> groups;
  std::size_t width = 4;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const std::string path = escape_controls(across_layers(nodes[i].path));
    Row& row = groups[{path, escape_controls(text("{}:{}", nodes[i].kernel, nodes[i].choice))}];
    row.total += milliseconds.at(i);
    row.floor += roofline.floor_milliseconds(nodes[i]);
    row.bytes += static_cast<double>(nodes[i].bytes);
    row.operations += static_cast<double>(nodes[i].operations);
    ++row.count;
    if (path.size() <= widest_column) width = std::max(width, path.size());
  }
  std::vector<std::pair<PathAndKernel, Row>> rows(groups.begin(), groups.end());
  std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.total; });

  const double sum = std::accumulate(milliseconds.begin(), milliseconds.end(), 0.0);
  std::string table =
      text("{:>9} {:>6} {:>5} {:>9} {:>9} {:>10} {:>8}  {:<{}}  kernel\n", "total ms", "share",
           "count", "each us", "each MB", "each MFLOP", "roofline", "node", width);
  const auto percent = [](double part, double whole) {
    return whole > 0 ? 100 * part / whole : 0.0;
  };
  for (const auto& [key, row] : rows) {
    const auto count = static_cast<double>(row.count);
    table += text("{:9.4f} {:5.1f}% {:5} {:9.2f} {:9.3f} {:10.2f} {:7.1f}%  {:<{}}  {}\n",
                  row.total, percent(row.total, sum), row.count, 1000 * row.total / count,
                  1e-6 * row.bytes / count, 1e-6 * row.operations / count,
                  percent(row.floor, row.total), key.first, width, key.second);
  }
  return table + text(
                     "{:9.4f} in all, with each of {} kernels timed alone; memory measured at "
                     "{:.0f} GB/s\n",
                     sum, nodes.size(), 1e-9 * roofline.bytes_per_second());
}

}  // namespace runner::tools
