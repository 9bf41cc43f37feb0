#include "benchmarks/policies/measurement.h"

#include <algorithm>
#include <ranges>
#include <sstream>

#include "runner/choices.h"
#include "runner/runner.h"
#include "src/base/format.h"

namespace runner::policies {

Measurement Measurement::take(const Context& context, const Sample& sample) {
  Graph graph;
  graph.output("y", family_named(sample.family).build(graph, context, sample));
  const Plan plan = OpsRunner(context, graph).setup_for({});
  const KernelNodeInfo node = plan.kernels().at(0);
  Measurement result{sample,
                     list_gpus().at(context.device().index).multiprocessors,
                     node.kernel + ":" + node.choice,
                     {}};
  for (const MeasuredChoice& choice : time_choices(plan, 0))
    result.microseconds[choice.name] = 1000 * choice.milliseconds;
  return result;
}

std::vector<Measurement> Measurement::read(std::istream& lines) {
  std::vector<Measurement> all;
  for (std::string line; std::getline(lines, line);) {
    std::istringstream fields(line);
    std::string field;
    std::getline(fields, field, '\t');
    Measurement& own = all.emplace_back(Measurement{Sample::parse(field), 0, "", {}});
    fields >> own.multiprocessors >> own.planned;
    while (std::getline(fields >> std::ws, field, '=')) fields >> own.microseconds[field];
    if (!own.microseconds.contains(own.planned))
      fail(Code::argument, "'{}' is no line of `measure`", line);
  }
  return all;
}

std::string Measurement::line() const {
  std::string fields = text("{}\t{}\t{}", sample.line(), multiprocessors, planned);
  for (const auto& [name, time] : microseconds) fields += text("\t{}={:.2f}", name, time);
  return fields;
}

double Measurement::best() const { return std::ranges::min(microseconds | std::views::values); }

}  // namespace runner::policies
