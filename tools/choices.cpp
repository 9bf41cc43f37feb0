#include "runner/choices.h"

#include <algorithm>
#include <iostream>
#include <set>

#include "measure/tables.h"
#include "src/base/escape.h"
#include "src/base/glob.h"
#include "tools/contexts.h"
#include "tools/inputs.h"
#include "tools/json_reports.h"
#include "tools/report.h"

// `opsrunner bench --choices`.
namespace runner::tools {
namespace {

bool matches(const std::string& pattern, const KernelNodeInfo& node) {
  const auto fits = [&](const std::string& path) { return fits_path(pattern, path); };
  return fits(node.path) || std::ranges::any_of(node.fused, fits) ||
         fits_name(pattern, node.op.name);
}

std::string case_of(const KernelNodeInfo& node) {
  std::vector<std::string> operands;
  operands.reserve(node.inputs.size());
  for (const TensorDesc& input : node.inputs) operands.push_back(to_string(input));
  return text("{} of {}", node.op, join(operands));
}

std::string table_of(const KernelNodeInfo& node, const std::vector<MeasuredChoice>& choices) {
  std::vector<std::vector<std::string>> rows{{"us", "scratch", "error", "kernel:choice"}};
  for (const auto& [name, milliseconds, scratch_bytes, error] : choices) {
    rows.push_back({text("{:.2f}", 1000 * milliseconds), format_bytes(scratch_bytes),
                    text("{:.1e}", error), name + (name == label_of(node) ? " (planned)" : "")});
  }
  return text("\n{}: {}\n{}", escape_controls(node.path), escape_controls(case_of(node)),
              format_table(rows, "rrrl"));
}

}  // namespace

int bench_choices(const Flags& flags) {
  Model model(flags, WeightUse::shapes);
  const Context context = make_context(flags);
  const auto [graph, runner] = model.load(context);
  const Plan plan = runner.setup_for(dimensions(model, graph));
  const std::vector<KernelNodeInfo> nodes = plan.kernels();
  if (std::ranges::none_of(nodes, [&](const auto& node) { return matches(flags.choices, node); })) {
    fail(Code::argument, "--choices: no kernel node matches '{}'; `opsrunner plan` lists them",
         flags.choices);
  }
  if (!flags.json) std::cout << heading(graph, context.device(), plan.dims());
  std::set<std::string> seen;
  std::vector<NodeChoices> results;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (!matches(flags.choices, nodes[i]) || !seen.insert(case_of(nodes[i])).second) continue;
    std::vector<MeasuredChoice> choices = measure_choices(plan, i);
    std::ranges::stable_sort(choices, {}, &MeasuredChoice::milliseconds);
    results.push_back({nodes[i], choices});
    if (!flags.json) std::cout << table_of(nodes[i], choices) << std::flush;
  }
  if (flags.json) std::cout << choices_json(graph, context.device(), plan, results);
  return succeeded;
}

}  // namespace runner::tools
