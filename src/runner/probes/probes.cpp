#include "src/runner/probes/probes.h"

#include <algorithm>

#include "src/device/gpu.h"
#include "src/ops/inference.h"
#include "src/runner/plan/describe.h"

namespace runner {
namespace {

Watched::Node watch(const PlanData& plan, const KernelNode& node,
                    const std::vector<void*>& resolved) {
  const Device device = plan.context().options.device;
  const Case& problem = node.kernel->problem;
  const FlatNode& source = *node.source;
  const auto name_of = [&](ValueId id) { return plan.program->graph.values[id].name; };
  Watched::Node result{describe(plan, node), {}, {}};
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    if (!problem.has(i)) continue;
    result.inputs.push_back(
        {name_of(source.inputs[node.copied_input.value_or(i)]),
         Tensor::borrow(resolved[node.first_ref + i], problem.inputs[i], device)});
  }
  for (std::size_t i = 0; i < problem.outputs.size(); ++i) {
    result.outputs.push_back(
        {node.copied_input ? result.inputs.begin()->name : name_of(source.outputs[i]),
         Tensor::borrow(resolved[node.first_output() + i], problem.outputs[i], device)});
  }
  return result;
}

}  // namespace

Observer::~Observer() = default;

std::string describe_tensors(const TensorList& inputs, const TensorList& outputs) {
  const auto list = [](const TensorList& tensors) {
    std::vector<std::string> words;
    for (const auto& [name, tensor] : tensors) words.push_back(text("{}: {}", name, tensor.desc()));
    return join(words);
  };
  return text("{} -> {}", list(inputs), list(outputs));
}

Shape index_at(const Shape& shape, const Shape& axes, std::int64_t place) {
  Shape index = shape;
  for (std::size_t i = axes.size(); i-- > 0;) {
    index[axes[i]] = place % shape[axes[i]];
    place /= shape[axes[i]];
  }
  return index;
}

void Watched::wait(const NodeEvent& event, std::string_view when) const {
  if (!on_gpu()) return;
  at_place(
      [&] {
        return text("{} {} on {}", when, event.node.op,
                    describe_tensors(event.inputs, event.outputs));
      },
      [&] { gpu::synchronize(event.stream); });
}

bool Probes::wanted(const Options& options) {
  return options.overflow != Overflow::off || wanted_beside_overflow(options);
}

bool Probes::wanted_beside_overflow(const Options& options) {
  return options.sync != Sync::off || !options.dump.empty() || options.verify || options.guard ||
         !options.trace.empty() || options.nvtx || !options.observers.empty();
}

Probes::Probes(const PlanData& plan, const std::vector<void*>& ports,
               const std::vector<void*>& resolved)
    : watched_{plan, ports, resolved}, run_{plan.program->name} {
  for (const KernelNode& node : plan.nodes) watched_.nodes.push_back(watch(plan, node, resolved));
  const Options& options = plan.context().options;
  // Outermost first: a node is dumped before another probe can throw for it, and timed alone.
  observers_ = options.observers;
  if (options.overflow != Overflow::off)
    observers_.push_back(overflow_ = make_overflow_probe(watched_));
  if (options.verify) observers_.push_back(make_verify_probe(watched_));
  if (options.guard) observers_.push_back(make_guard_probe(watched_));
  if (!options.dump.empty()) observers_.push_back(make_dump_probe(watched_));
  if (options.sync != Sync::off) observers_.push_back(make_sync_probe(watched_));
  if (options.nvtx) observers_.push_back(make_nvtx_probe(watched_));
  if (!options.trace.empty()) observers_.push_back(make_trace_probe(watched_));
}

bool Probes::replayable() const {
  return std::all_of(observers_.begin(), observers_.end(),
                     [](const auto& observer) { return observer->replayable(); });
}

bool Probes::allows_early_launch() const { return observers_.size() == 1 && overflow_ != nullptr; }

std::uint32_t* Probes::non_finite_mark(std::size_t node) const {
  return overflow_ != nullptr ? overflow_->mark(node) : nullptr;
}

NodeEvent Probes::event(std::size_t node, Stream stream) const {
  const auto& [info, inputs, outputs] = watched_.nodes[node];
  return {run_, node, info, inputs, outputs, stream};
}

void Probes::begin(Stream stream, bool in_callers_capture) {
  run_ = {run_.runner, watched_.plan.program->runs++, stream, in_callers_capture};
  for (const auto& observer : observers_) {
    if (!skips(*observer)) {
      at_place([&] { return run_.runner; }, [&] { observer->begin(run_); });
      continue;
    }
    watched_.context().log.warn_once(
        text("{} is skipped for '{}': it has to wait, and the stream is being captured",
             observer->name(), run_.runner));
  }
}

void Probes::before(std::size_t node, Stream stream) {
  for (const auto& observer : observers_) {
    if (!skips(*observer)) observer->before(event(node, stream));
  }
}

void Probes::after(std::size_t node, Stream stream) {
  for (auto observer = observers_.rbegin(); observer != observers_.rend(); ++observer) {
    if (!skips(**observer)) (*observer)->after(event(node, stream));
  }
}

void Probes::end() {
  for (auto observer = observers_.rbegin(); observer != observers_.rend(); ++observer) {
    if (!skips(**observer)) at_place([&] { return run_.runner; }, [&] { (*observer)->end(run_); });
  }
}

void Probes::check() {
  if (overflow_ != nullptr) overflow_->check();
}

}  // namespace runner
