#include <cerrno>
#include <fstream>
#include <iostream>
#include <system_error>

#include "measure/tables.h"
#include "tools/contexts.h"
#include "tools/drawings.h"
#include "tools/inputs.h"
#include "tools/json_reports.h"
#include "tools/report.h"

namespace runner::tools {
namespace {

void write_text_file(const std::string& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  file << contents;
  file.close();
  if (!file) {
    fail(Code::io, "{}: cannot write it: {}", path, std::generic_category().message(errno));
  }
}

std::string kernel_list(const Plan& plan, const Candidates& candidates) {
  std::vector<std::vector<std::string>> rows{{"#", "node", "op", "kernel:choice", "result"}};
  const std::vector<KernelNodeInfo> nodes = plan.kernels();
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const KernelNodeInfo& node = nodes[i];
    std::vector<std::string> results;
    results.reserve(node.outputs.size());
    for (const NamedDesc& output : node.outputs) {
      results.push_back(text("{}{}", output.dtype, output.shape));
    }
    rows.push_back({text("{}", i), node.path, node.op.name, text("{}:{}", node.kernel, node.choice),
                    join(results)});
    if (candidates.empty()) continue;
    for (const std::string& name : candidates[i]) rows.push_back({"", "", "", "  " + name});
  }
  return format_table(rows, "rllll");
}

std::string buffer_list(const Plan& plan) {
  std::vector<std::vector<std::string>> rows{{"offset", "size", "kernels", "buffer"}};
  std::size_t unshared = 0;
  for (const BufferInfo& buffer : plan.buffers()) {
    rows.push_back({text("{}", buffer.offset), text("{}", buffer.size),
                    text("{}..{}", buffer.lower, buffer.upper - 1), buffer.name});
    unshared += buffer.size;
  }
  return (rows.size() > 1 ? format_table(rows, "rrrl") + '\n' : "") +
         text("workspace: {} bytes ({}); lower bound {}; without reuse {}\n",
              plan.workspace_bytes(), format_bytes(plan.workspace_bytes()),
              plan.lower_bound_bytes(), unshared);
}

std::string report(const Flags& flags, const Graph& graph, const OpsRunner& runner,
                   const Plan& plan) {
  const Device device = runner.context().device();
  Candidates candidates(flags.candidates ? plan.kernels().size() : 0);
  for (std::size_t i = 0; i < candidates.size(); ++i) candidates[i] = runner.candidates(plan, i);
  std::string title = heading(graph, device, plan.dims());
  title.pop_back();
  if (!flags.svg.empty()) write_text_file(flags.svg, arena_svg(plan, title));
  if (!flags.dot.empty()) write_text_file(flags.dot, kernels_dot(plan, title));
  if (flags.json) return plan_json(graph, device, plan, candidates);
  return text("{}\n\n{}\n{}{}", title, kernel_list(plan, candidates), buffer_list(plan),
              fallback_notes(plan.kernels()));
}

}  // namespace

int plan_command(const Flags& flags) {
  Model model(flags, WeightUse::shapes);
  const Context context = make_context(flags);
  const auto [graph, runner] = model.load(context);
  const bool has_stages = runner.depends_on_data();
  if (has_stages && !(flags.svg.empty() && flags.dot.empty()))
    fail(Code::argument, "--svg and --dot draw one plan, but this graph depends on data");
  std::vector<std::string> reports;
  for (const Plan& plan : plans_of(model, graph, runner))
    reports.push_back(report(flags, graph, runner, plan));
  std::cout << (has_stages && flags.json ? text("[{}]\n", join(reports, ","))
                                         : join(reports, "\n"));
  return succeeded;
}

}  // namespace runner::tools
