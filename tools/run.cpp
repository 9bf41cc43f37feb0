#include <algorithm>
#include <iostream>
#include <set>

#include "measure/tables.h"
#include "tools/contexts.h"
#include "tools/inputs.h"
#include "tools/json_reports.h"
#include "tools/report.h"
#include "tools/tolerance.h"

namespace runner::tools {
namespace {

constexpr std::int64_t shown_values = 6;

std::vector<Result> run_once(const OpsRunner& runner, const Inputs& tensors) {
  std::vector<Result> results;
  std::set<std::string> names;
  for (const NamedTensor& output : runner.run(tensors.inputs, tensors.states)) {
    names.insert(output.name);
    results.push_back({output.name, output.tensor.cpu()});
  }
  for (const auto& [name, state] : tensors.states) {
    std::string own = name;
    while (names.contains(own) || (own != name && tensors.states.contains(own))) {
      own.insert(0, "state:");
    }
    names.insert(own);
    results.push_back({own, state.cpu()});
  }
  return results;
}

std::vector<Result> run_reference(Model& model, const Inputs& tensors) {
  const Context context = make_reference_context(model.flags());
  const Graph graph = model.reference_graph(context);
  const auto widened = [&](const std::vector<Port>& ports, const TensorMap& from) {
    TensorMap to;
    for (const Port& port : ports) {
      to.emplace(port.name, clone(context, from.at(port.name), port.type.dtype));
    }
    return to;
  };
  return run_once(OpsRunner(context, graph), {widened(graph.inputs(), tensors.inputs),
                                              widened(graph.states(), tensors.states)});
}

/// That of the coarsest type that any kernel writes.
double default_tolerance(const std::vector<Plan>& plans, const Options& options) {
  double tolerance = tolerance_of(options.tf32 ? DType::f16 : DType::f32);
  for (const Plan& plan : plans) {
    for (const KernelNodeInfo& node : plan.kernels()) {
      for (const NamedDesc& output : node.outputs)
        tolerance = std::max(tolerance, tolerance_of(output.dtype));
    }
  }
  return tolerance;
}

std::string preview(const Tensor& tensor) {
  const std::int64_t count = std::min(tensor.numel(), shown_values);
  const Tensor first = tensor.view(TensorDesc(tensor.dtype(), {count}));
  std::vector<std::string> items;
  if (is_floating(tensor.dtype())) {
    for (const float value : first.to_vector<float>()) items.push_back(text("{:.5g}", value));
  } else {
    for (const auto value : first.to_vector<std::int64_t>()) items.push_back(text("{}", value));
  }
  if (count < tensor.numel()) items.emplace_back("...");
  return text("[{}]", join(items));
}

void print_text(const std::vector<Result>& results, bool checked, bool quantised) {
  std::vector<std::vector<std::string>> rows;
  rows.reserve(results.size());
  for (const Result& result : results) {
    rows.push_back({result.name, to_string(result.tensor.desc()), preview(result.tensor)});
  }
  std::cout << format_table(rows, "lll");
  if (!checked) return;
  rows = {{"tensor", "relative error", "tolerance"}};
  for (const Result& result : results) {
    rows.push_back({result.name, text("{:.2e}", result.error), text("{:g}", result.tolerance),
                    result.agrees() ? "ok" : "FAILED"});
  }
  std::cout << text("\nAgainst the CPU reference ({}, unfused):\n",
                    quantised ? "quantised alike" : "f32")
            << format_table(rows, "lrrl");
}

}  // namespace

int run_command(const Flags& flags) {
  if (flags.tolerance && !flags.check) fail(Code::argument, "--tolerance needs --check");
  Model model(flags, WeightUse::values);
  const Context context = make_context(flags);
  const auto [graph, runner] = model.load(context);
  const DimValues dims = dimensions(model, graph);
  // Sizes that the graph refuses are named before any tensor is made for them.
  if (!runner.depends_on_data()) static_cast<void>(runner.setup_for(dims));
  const Inputs tensors = gather_inputs(model, graph, runner);

  if (!flags.keep.empty()) {
    const std::filesystem::path folder = flags.keep;
    TensorMap given = tensors.inputs;
    given.insert(tensors.states.begin(), tensors.states.end());
    std::error_code reported_below;
    create_directories(folder, reported_below);
    save_safetensors(folder / "inputs.safetensors", given);
    if (model.is_graph_file())
      save_safetensors(folder / "weights.safetensors",
                       model.is_quantised() ? model.kept() : graph.constants());
  }

  // The reference goes first, while the states are as they were given.
  const std::vector<Result> expected =
      flags.check ? run_reference(model, tensors) : std::vector<Result>();
  std::vector<Result> results = run_once(runner, tensors);
  const double rounding =
      flags.check ? default_tolerance(plans_of(model, graph, runner), context.options()) : 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    Result& result = results[i];
    if (is_floating(result.tensor.dtype())) {
      result.error = relative_error(result.tensor, expected[i].tensor);
      result.tolerance = flags.tolerance.value_or(rounding);
    } else {
      // Coarser arithmetic may tip a near tie, as in an argmax.
      result.error = share_that_differs(result.tensor, expected[i].tensor);
      result.tolerance =
          flags.tolerance.value_or(rounding > tolerance_of(DType::f32) ? rounding : 0);
    }
  }
  const bool agrees = std::ranges::all_of(results, &Result::agrees);

  if (!flags.out.empty()) {
    TensorMap saved;
    for (const Result& result : results) saved.emplace(result.name, result.tensor);
    save_safetensors(flags.out, saved);
  }
  if (flags.json) {
    std::cout << run_json(graph, context.device(), dims, results, flags.check);
  } else {
    std::cout << heading(graph, context.device(), dims);
    print_text(results, flags.check, model.is_quantised());
  }
  return agrees ? succeeded : failed;
}

}  // namespace runner::tools
