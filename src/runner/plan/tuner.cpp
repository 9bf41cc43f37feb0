#include "src/runner/plan/tuner.h"

#include <algorithm>
#include <chrono>
#include <limits>

#include "runner/choices.h"
#include "src/base/arithmetic.h"
#include "src/base/loop.h"
#include "src/core/layout.h"
#include "src/device/comparison.h"
#include "src/device/gpu.h"
#include "src/runner/plan/synthetic.h"
#include "src/runner/plan_state.h"
#include "src/runner/probes/phase_timer.h"

namespace runner {
namespace {

constexpr std::size_t most_sets = 32;
constexpr std::size_t least_launches = 8;
constexpr int rounds = 5;
/// A later candidate must win by more than the timings' noise.
constexpr double needed_gain = 0.98;
/// What another kernel than the untuned one must gain. A policy knows how well a kernel overlaps
/// with its neighbours, which a time alone does not show.
constexpr double change_of_kernel_ms = 1.5e-3;
/// One that a single launch shows to be this many times slower than the best is not timed further.
constexpr double hopeless_ratio = 3;
/// What a single launch may take beyond its kernels' time.
constexpr double launch_milliseconds = 0.05;
/// Results up to this size are cheap to compare, so those of candidates that lose are checked too.
constexpr std::size_t small_result_bytes = std::size_t{1} << 20U;

/// Tensors for one launch, none of them a caller's.
struct Operands {
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<const void*> input_data;
  std::vector<void*> output_data;
};

/// The values on the CPU, in the order that the dense `layout` has them in memory.
Tensor laid_out(const Tensor& tensor, const TensorDesc& layout) {
  Shape shape;
  Strides strides;
  for (const std::int64_t axis : axes_by_stride(layout)) {
    shape.push_back(tensor.shape()[axis]);
    strides.push_back(tensor.strides()[axis]);
  }
  return tensor.view({tensor.dtype(), shape, strides}).cpu();
}

std::size_t most_scratch(const ReadyKernels& candidates) {
  std::size_t bytes = 0;
  for (const auto& kernel : candidates) bytes = std::max(bytes, kernel->prepared.scratch_bytes);
  return bytes;
}

class Tuner {
 public:
  Tuner(const Context& context, const OpDef& op, const Case& problem,
        const ReadyKernels& candidates)
      : context_(context),
        state_(detail::ContextState::of(context)),
        op_(op),
        problem_(problem),
        // The kernel of lowest priority is the most general, so its first choice is the reference.
        reference_(*std::ranges::find(candidates, candidates.back()->def, &ReadyKernel::def)),
        scratch_(context.allocate(most_scratch(candidates))),
        stream_(context.create_stream()),
        originals_(synthesise(problem)),
        fault_(state_.faults.take()) {}
  Tuner(const Tuner&) = delete;
  Tuner& operator=(const Tuner&) = delete;
  ~Tuner() { state_.faults.give_back(fault_); }

  /// Each output's relative error against the reference's.
  std::vector<double> errors(const ReadyKernel& kernel) {
    std::vector<double> found(problem_.outputs.size());
    if (&kernel == reference_.get()) return found;
    if (expected_.empty()) expected_ = results(*reference_);
    std::ranges::transform(results(kernel), expected_, found.begin(), relative_error);
    return found;
  }

  /// Warns if not.
  bool is_right(const ReadyKernel& kernel) {
    const std::vector<double> found = errors(kernel);
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (found[i] <= kernel_tolerance(problem_.outputs[i].dtype, problem_.tf32)) continue;
      state_.log(LogLevel::warn, "tuning {}: {} is discarded, as it differs from {} by {:.2g}",
                 problem_.op, kernel.label(), reference_->label(), found[i]);
      return false;
    }
    return true;
  }

  /// The least time for one launch, going round the sets so that none stays in the L2 cache.
  /// It is only a rough one if it is far beyond `best`.
  double milliseconds(const ReadyKernel& kernel, double best) {
    use_layouts_of(kernel);
    const auto glance = [&] {
      return time([&] { launch(kernel, sets_[0], stream_.get(), false); });
    };
    if (const double rough = std::min({glance(), glance(), glance()});
        rough > hopeless_ratio * best + launch_milliseconds) {
      return rough;
    }
    const std::size_t launches = round_up(least_launches, sets_.size());
    const auto enqueue = [&](Stream stream) {
      for (std::size_t i = 0; i < launches; ++i) {
        launch(kernel, sets_[i % sets_.size()], stream, i > 0);
      }
    };
    const bool replays = state_.gpu != nullptr && kernel.def->capturable;
    const gpu::Replay replay = replays ? gpu::capture(enqueue) : nullptr;
    double least = std::numeric_limits<double>::infinity();
    for (int round = 0; round < rounds; ++round) {
      least = std::min(least, time([&] {
                         replays ? gpu::launch(replay, stream_.get()) : enqueue(stream_.get());
                       }));
    }
    return least / static_cast<double>(launches);
  }

 private:
  /// The outputs on the CPU. Every candidate starts from the same values.
  std::vector<Tensor> results(const ReadyKernel& kernel) {
    use_layouts_of(kernel);
    const Operands operands = duplicate(kernel.problem);
    for (std::size_t i = op_.writes.size(); i < operands.outputs.size(); ++i) {
      random_fill(bytes_of(operands.outputs[i]), 0, {.low = 255, .high = 256});
    }
    launch(kernel, operands, stream_.get(), false);
    context_.synchronize(stream_.get());
    std::vector<Tensor> values;
    values.reserve(operands.outputs.size());
    for (std::size_t i = 0; i < operands.outputs.size(); ++i) {
      values.push_back(laid_out(operands.outputs[i], problem_.outputs[i]));
    }
    return values;
  }

  template <class Work>
  double time(const Work& work) {
    if (state_.gpu == nullptr) {
      const auto start = std::chrono::steady_clock::now();
      work();
      return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
          .count();
    }
    const gpu::Event start = gpu::create_event();
    const gpu::Event stop = gpu::create_event();
    gpu::record(start, stream_.get());
    work();
    gpu::record(stop, stream_.get());
    gpu::synchronize(stream_.get());
    return gpu::milliseconds_between(start, stop);
  }

  void launch(const ReadyKernel& kernel, const Operands& operands, Stream stream, bool follows) {
    const bool dependent = follows && kernel.def->dependent_launch && state_.launches_early();
    kernel.def->launch({kernel.problem, kernel.choice, operands.input_data, operands.output_data,
                        scratch_.data(), kernel.prepared.data.get(), fault_, dependent},
                       stream);
  }

  void use_layouts_of(const ReadyKernel& kernel) {
    const Case& problem = kernel.problem;
    if (!sets_.empty() && output_descs_ == problem.outputs &&
        std::equal(input_descs_.begin(), input_descs_.end(), problem.inputs.begin())) {
      return;
    }

    input_descs_.assign(problem.inputs.begin(), problem.inputs.end());
    output_descs_ = problem.outputs;
    sets_.clear();
    // A candidate that wants a copy of an input gets the same values in its layout.
    arranged_ = originals_;
    for (std::size_t i = 0; i < arranged_.size(); ++i) {
      if (!problem.has(i) || arranged_[i].strides() == problem.inputs[i].strides) continue;
      arranged_[i] = context_.to_device(laid_out(originals_[i], problem.inputs[i]));
    }
    context_.synchronize();
    std::size_t bytes = 0;
    do {
      sets_.push_back(duplicate(problem));
      for (const Tensor& input : sets_.back().inputs) bytes += input.bytes();
    } while (state_.gpu != nullptr && bytes < 2 * state_.gpu->l2_bytes && sets_.size() < most_sets);
  }

  /// In the layouts before any candidate's copies.
  [[nodiscard]] std::vector<Tensor> synthesise(const Case& problem) const {
    std::vector<ValueType> types(problem.inputs.size());
    std::vector<Inference::Operand> operands(types.size());
    for (std::size_t i = 0; i < types.size(); ++i) {
      types[i] = {problem.inputs[i].dtype, to_dims(problem.inputs[i].shape)};
      if (problem.has(i)) operands[i].type = &types[i];
    }
    const Inference node(op_, problem.op, operands);
    std::vector<Tensor> originals(types.size());
    for (std::size_t i = 0; i < types.size(); ++i) {
      if (!problem.has(i)) continue;
      const auto use = op_.index_use ? op_.index_use(node, i) : std::nullopt;
      originals[i] = synthetic_tensor(context_, problem.inputs[i], use, i);
    }
    return originals;
  }

  Operands duplicate(const Case& problem) {
    Operands operands;
    for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
      const Tensor input = problem.has(i) ? context_.empty(problem.inputs[i]) : Tensor();
      if (problem.has(i)) copy(bytes_of(input), bytes_of(arranged_[i]), stream_.get());
      operands.inputs.push_back(input);
      operands.input_data.push_back(input.data());
    }
    for (std::size_t i = 0; i < problem.outputs.size(); ++i) {
      operands.outputs.push_back(i < op_.writes.size() ? operands.inputs[op_.writes[i]]
                                                       : context_.empty(problem.outputs[i]));
      operands.output_data.push_back(operands.outputs.back().data());
    }
    context_.synchronize(stream_.get());
    return operands;
  }

  const Context& context_;
  detail::ContextState& state_;
  const OpDef& op_;
  const Case& problem_;
  std::shared_ptr<const ReadyKernel> reference_;
  Tensor scratch_;
  std::shared_ptr<CUstream_st> stream_;
  std::vector<Tensor> originals_;
  FaultSink fault_;
  std::vector<Tensor> arranged_;
  std::vector<Tensor> expected_;
  std::vector<Operands> sets_;
  std::vector<TensorDesc> input_descs_;
  std::vector<TensorDesc> output_descs_;
};

std::vector<MeasuredChoice> run_choices(const Plan& plan, std::size_t kernel_node, bool compares) {
  const PlanData& data = *detail::PlanState::of(plan).data;
  if (kernel_node >= data.nodes.size()) {
    fail(Code::argument, "the plan has {} kernel nodes, and no node {}", data.nodes.size(),
         kernel_node);
  }
  const Context& context = data.program->context;
  const gpu::DeviceGuard guard(context.device());
  const Case& problem = data.nodes[kernel_node].kernel->problem;
  const OpEntry& entry = data.program->graph.registry->entries().at(problem.op.name);
  if (entry.def.collective) return {};
  const ReadyKernels candidates =
      Candidates(data.context(), entry, problem).all(Candidates::most_listed);
  if (candidates.empty()) return {};
  const std::scoped_lock turn(data.context().tuning);
  Tuner tuner(context, entry.def, problem, candidates);
  std::vector<MeasuredChoice> measured;
  double best = std::numeric_limits<double>::infinity();
  for (const auto& kernel : candidates) {
    measured.push_back({kernel->label(), tuner.milliseconds(*kernel, best),
                        kernel->prepared.scratch_bytes,
                        compares ? std::ranges::max(tuner.errors(*kernel)) : 0});
    best = std::min(best, measured.back().milliseconds);
  }
  return measured;
}

}  // namespace

std::shared_ptr<const ReadyKernel> fastest(const Context& context, const OpEntry& entry,
                                           const Case& problem, const ReadyKernels& candidates,
                                           const KernelDef& untuned) {
  detail::ContextState& state = detail::ContextState::of(context);
  const std::scoped_lock turn(state.tuning);
  const PhaseTimer timer(state, Phase::tuning, entry.def.name);
  Tuner tuner(context, entry.def, problem, candidates);
  const bool checks_all = std::ranges::all_of(problem.outputs, [](const TensorDesc& output) {
    return output.bytes() <= small_result_bytes;
  });

  constexpr double never = std::numeric_limits<double>::infinity();
  std::vector<double> times(candidates.size(), never);
  for (std::size_t i = 0; i < times.size(); ++i) {
    const ReadyKernel& kernel = *candidates[i];
    if (checks_all && !tuner.is_right(kernel)) continue;
    times[i] = tuner.milliseconds(kernel, std::ranges::min(times));
    state.log(LogLevel::debug, "tuning {} -> {}: {} takes {:.4f} ms", problem.op,
              problem.outputs[0], kernel.label(), times[i]);
    if (problem.gpu != nullptr && kernel.def.get() != &untuned) times[i] += change_of_kernel_ms;
  }
  // This ends, since the reference is right.
  for (;;) {
    std::size_t best = 0;
    for (std::size_t i = 1; i < times.size(); ++i) {
      if (times[i] < times[best] * needed_gain) best = i;
    }
    if (checks_all || tuner.is_right(*candidates[best])) return candidates[best];
    times[best] = never;
  }
}

std::vector<MeasuredChoice> measure_choices(const Plan& plan, std::size_t kernel_node) {
  return run_choices(plan, kernel_node, true);
}

std::vector<MeasuredChoice> time_choices(const Plan& plan, std::size_t kernel_node) {
  return run_choices(plan, kernel_node, false);
}

}  // namespace runner
