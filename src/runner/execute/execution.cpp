#include <algorithm>
#include <array>
#include <tuple>

#include "src/base/out_of_memory.h"
#include "src/device/ranks.h"
#include "src/kernels/common/collectives.h"
#include "src/ops/inference.h"
#include "src/runner/execute/execution_state.h"
#include "src/runner/plan/describe.h"
#include "src/runner/probes/kernel_timer.h"

namespace runner {
namespace {

void* address_of(const PlanData& plan, const Addresses& ports, const BufferRef& ref) {
  if (ref.buffer == no_buffer) return nullptr;
  const PlanBuffer& buffer = plan.buffers[ref.buffer];
  void* base = buffer.space == PlanBuffer::Space::port        ? ports[buffer.port]
               : buffer.space == PlanBuffer::Space::workspace ? ports.back()
                                                              : buffer.constant->data();
  return base == nullptr ? nullptr : static_cast<char*>(base) + buffer.offset + ref.offset;
}

}  // namespace

void require_no_capture(Stream stream, std::string_view call) {
  if (gpu::is_capturing(stream)) {
    fail(Code::argument, "{} has to wait, which a stream that is being captured cannot", call);
  }
}

namespace detail {

ExecutionState::ExecutionState(std::shared_ptr<const PlanData> data, Addresses addresses,
                               bool watched)
    : plan(std::move(data)), ports(std::move(addresses)) {
  resolved.reserve(plan->refs.size());
  for (const BufferRef& ref : plan->refs) resolved.push_back(address_of(*plan, ports, ref));
  ContextState& context = plan->context();
  may_capture = context.gpu != nullptr && context.options.launch != Launch::stream &&
                plan->capturable && !plan->nodes.empty();
  if (!plan->nodes.empty() && plan->nodes[0].kernel->def->op == ops::RanksAgree::name) {
    ranks = context.services.ranks;
  }
  const gpu::DeviceGuard guard(context.options.device);
  if (watched && Probes::wanted(context.options)) {
    const gpu::RelaxedCapture relaxed(context.gpu != nullptr);
    probes = std::make_unique<Probes>(*plan, ports, resolved);
    may_capture = may_capture && probes->replayable();
  }
  fault = context.faults.take();
}

ExecutionState::~ExecutionState() { plan->context().faults.give_back(fault); }

void ExecutionState::launch_node(std::size_t index, Stream stream, bool early,
                                 const Probe* probe) const {
  const KernelNode& node = plan->nodes[index];
  const ReadyKernel& kernel = *node.kernel;
  kernel.def->launch({kernel.problem,
                      kernel.choice,
                      {&resolved[node.first_ref], kernel.problem.inputs.size()},
                      {&resolved[node.first_output()], kernel.problem.outputs.size()},
                      resolved[node.scratch_ref()],
                      kernel.prepared.data.get(),
                      {fault.record, fault.ticket, static_cast<std::uint32_t>(index)},
                      early && kernel.def->dependent_launch,
                      probe != nullptr ? probe->non_finite_mark(index) : nullptr},
                     stream);
}

void ExecutionState::enqueue(Stream stream, Probe* probe) const {
  const bool early =
      (probe == nullptr || probe->allows_early_launch()) && plan->context().launches_early();
  // Once the ranks have agreed, the others wait for the rest of this launch. They would take
  // another's collectives for it.
  const auto sever = [](Ranks* waiting) { waiting->sever(); };
  std::unique_ptr<Ranks, decltype(sever)> unfinished;
  Watchdog* const watchdog = ranks != nullptr ? ranks->watchdog() : nullptr;
  for (std::size_t i = 0; i < plan->nodes.size(); ++i) {
    const Watchdog::Watch watch(watchdog);
    at_place([&] { return blame(plan->nodes[i]); },
             [&] {
               if (probe != nullptr) probe->before(i, stream);
               // The first kernel follows the caller's work, which may be what writes a constant.
               launch_node(i, stream, early && i > 0, probe);
               if (i == 0) unfinished.reset(ranks);
               if (probe != nullptr) probe->after(i, stream);
             });
  }
  std::ignore = unfinished.release();
}

gpu::Replay ExecutionState::capture_lanes() const {
  // The streams must outlive the capture, even if it fails.
  std::array<std::shared_ptr<CUstream_st>, most_lanes> sides;
  return gpu::capture([&](Stream main) {
    std::vector<bool> is_awaited(plan->nodes.size());
    for (const ScheduledTask& task : plan->lanes) {
      for (const std::size_t other : task.waits_for) is_awaited[other] = true;
    }
    const gpu::Event start = gpu::mark(main);
    std::vector<gpu::Event> ends(plan->nodes.size());
    std::array<bool, most_lanes> has_begun{};
    for (std::size_t i = 0; i < plan->nodes.size(); ++i) {
      const ScheduledTask& task = plan->lanes[i];
      const bool is_first = !std::exchange(has_begun.at(task.lane), true);
      if (is_first && task.lane != 0)
        gpu::follow((sides.at(task.lane) = gpu::create_stream()).get(), start);
      Stream stream = task.lane == 0 ? main : sides.at(task.lane).get();
      for (const std::size_t other : task.waits_for) gpu::follow(stream, ends[other]);
      const bool early = !is_first && task.waits_for.empty() && plan->context().launches_early();
      at_place([&] { return blame(plan->nodes[i]); },
               [&] { launch_node(i, stream, early, probes.get()); });
      if (is_awaited[i]) ends[i] = gpu::mark(stream);
    }
    for (const auto& side : sides) {
      if (side != nullptr) gpu::follow(main, gpu::mark(side.get()));
    }
    if (probes != nullptr) probes->after(plan->nodes.size() - 1, main);
  });
}

void ExecutionState::capture() {
  if (!may_capture || replay != nullptr) return;
  const gpu::DeviceGuard guard(plan->context().options.device);
  replay = plan->lanes.empty()
               ? gpu::capture([this](Stream stream) { enqueue(stream, probes.get()); })
               : capture_lanes();
  ++plan->context().captures;
}

void ExecutionState::count_launches() const {
  for (const auto& [counter, count] : plan->launches) {
    counter->fetch_add(count, std::memory_order_relaxed);
  }
}

void ExecutionState::launch_unwatched(Stream stream) {
  const Options& options = plan->context().options;
  const gpu::DeviceGuard guard(options.device);
  const bool on_gpu = options.device.is_cuda();
  const bool in_callers_capture = on_gpu && gpu::is_capturing(stream);
  if (in_callers_capture && !plan->capturable) {
    const auto node = std::find_if(plan->nodes.begin(), plan->nodes.end(),
                                   [](const KernelNode& n) { return !n.kernel->def->capturable; });
    fail(Code::unsupported, "{}: the kernel {} cannot be captured", node->path(),
         node->kernel->def->name);
  }
  last_stream.store(stream, std::memory_order_relaxed);
  // Before the capture, which must not inherit what an earlier launch had to skip.
  if (probes != nullptr) probes->begin(stream, in_callers_capture);
  if (!in_callers_capture && (launched || options.launch == Launch::graph)) capture();
  if (replay != nullptr && !in_callers_capture) {
    gpu::launch(replay, stream);
  } else {
    // A library may load a kernel on its first launch.
    const gpu::RelaxedCapture relaxed(on_gpu);
    enqueue(stream, probes.get());
  }
  launched = true;
  count_launches();
  if (probes != nullptr) probes->end();
}

void ExecutionState::launch(Stream stream) try {
  if (ranks == nullptr) return launch_unwatched(stream);
  // A replay would not notice that its communicator is gone.
  ranks->require_sound();
  try {
    // A launch blocks if CUDA's queue is full or a kernel must load, and so does a probe that
    // waits.
    const Watchdog::Watch watch(ranks->watchdog());
    launch_unwatched(stream);
  } catch (const Error&) {
    // What an aborted collective leaves behind is no kernel's fault.
    ranks->require_in_time();
    throw;
  }
  ranks->require_in_time();
} catch (const std::bad_alloc&) {
  out_of_host_memory();
}

void ExecutionState::wait() const {
  if (ranks == nullptr) return gpu::synchronize(last_stream);
  // Collectives that differ may never end, so the verdict of the first node is not waited for.
  ranks->wait(last_stream, [&] {
    const volatile FaultSink::Record& record = *fault.record;
    const bool differ = record.ticket == fault.ticket && record.node_and_code == 0;
    return differ ? describe_disagreement(plan->nodes[0].kernel->problem, record.value) : "";
  });
}

void ExecutionState::check() try {
  if (const Device device = plan->context().options.device; device.is_cuda()) {
    const gpu::DeviceGuard guard(device);
    require_no_capture(last_stream, "check()");
    at_place([&] { return plan->program->graph.name; }, [&] { wait(); });
  }
  if (probes != nullptr) probes->check();
  const FaultSink::Record record = *fault.record;
  if (record.ticket != fault.ticket) return;
  fault.record->ticket = 0;

  const KernelNode& node = plan->nodes.at(record.node_and_code >> 8U);
  const auto& describe = node.kernel->def->describe_fault;
  const auto code = static_cast<std::uint8_t>(record.node_and_code);
  // Of a fused op's parts, the one that takes indices has met the bad value.
  std::string path = node.path();
  for (const FlatNode* leaf : node.source->leaves()) {
    if (leaf->entry->def.index_use) path = leaf->path;
  }
  fail(Code::data, "{}: {}", path,
       describe ? describe(node.kernel->problem, record.value, code)
                : text("the kernel {} reported the value {} with code {}", node.kernel->def->name,
                       record.value, code));
} catch (const std::bad_alloc&) {
  out_of_host_memory();
}

}  // namespace detail

void Enqueued::check() const { state_->check(); }

void Enqueued::poll() const {
  const volatile FaultSink::Record& record = *state_->fault.record;
  if (state_->ranks != nullptr || state_->probes != nullptr ||
      record.ticket == state_->fault.ticket) {
    check();
  }
}

void Execution::launch(Stream stream) const { state_->launch(stream); }

void Execution::check() const { state_->check(); }

std::vector<double> Execution::time_kernels(Stream stream, int runs) const {
  if (runs < 1) fail(Code::argument, "time_kernels needs at least one run, not {}", runs);
  const PlanData& plan = *state_->plan;
  const Device device = plan.context().options.device;
  const gpu::DeviceGuard guard(device);
  if (device.is_cuda()) require_no_capture(stream, "time_kernels()");
  KernelTimer timer(plan.nodes.size(), device.is_cuda(), false);
  const auto enqueue = [&](Stream target) { state_->enqueue(target, &timer); };
  // Replayed, so that the host's time to launch is not counted.
  const gpu::Replay replay = device.is_cuda() && plan.capturable ? gpu::capture(enqueue) : nullptr;

  std::vector<std::vector<double>> samples(plan.nodes.size());
  state_->last_stream = stream;
  for (int run = 0; run < runs; ++run) {
    replay != nullptr ? gpu::launch(replay, stream) : enqueue(stream);
    state_->count_launches();
    check();
    for (std::size_t i = 0; i < samples.size(); ++i) samples[i].push_back(timer.milliseconds(i));
  }
  std::vector<double> medians;
  for (std::vector<double>& times : samples) {
    std::sort(times.begin(), times.end());
    medians.push_back(times[times.size() / 2]);
  }
  return medians;
}

}  // namespace runner
