#include "runner/plan/tuner.h"

#include <algorithm>
#include <chrono>
#include <limits>

#include "base/arithmetic.h"
#include "base/loop.h"
#include "device/gpu.h"
#include "runner/plan/synthetic.h"
#include "runner/probes/phase_timer.h"
#include "runner/values/comparison.h"

namespace runner {
namespace {

constexpr std::size_t most_sets = 32;
constexpr std::size_t least_launches = 8;
constexpr int rounds = 5;
/// A later candidate must win by more than the timings' noise.
constexpr double needed_gain = 0.98;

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

class Tuner {
 public:
  Tuner(const Context& context, const OpDef& op, const Case& problem, std::size_t scratch_bytes)
      : context_(context),
        state_(detail::ContextState::of(context)),
        op_(op),
        scratch_(context.allocate(scratch_bytes)),
        stream_(context.create_stream()),
        originals_(synthesise(problem)),
        fault_(state_.faults.take()) {}
  Tuner(const Tuner&) = delete;
  Tuner& operator=(const Tuner&) = delete;
  ~Tuner() { state_.faults.give_back(fault_); }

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
    for (const Tensor& output : operands.outputs) values.push_back(output.cpu());
    return values;
  }

  /// The least time for one launch, going round the sets so that none stays in the L2 cache.
  double milliseconds(const ReadyKernel& kernel) {
    use_layouts_of(kernel);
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
      if (problem.has(i)) {
        // A candidate that wants a copy of this input gets the same values in its layout.
        const bool same = originals_[i].strides() == input.strides();
        copy(bytes_of(input),
             bytes_of(same ? originals_[i] : laid_out(originals_[i], input.desc())), stream_.get());
      }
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
  Tensor scratch_;
  std::shared_ptr<CUstream_st> stream_;
  std::vector<Tensor> originals_;
  FaultSink fault_;
  std::vector<Operands> sets_;
  std::vector<TensorDesc> input_descs_;
  std::vector<TensorDesc> output_descs_;
};

}  // namespace

std::shared_ptr<const ReadyKernel> fastest(const Context& context, const OpEntry& entry,
                                           const Case& problem, const ReadyKernels& candidates) {
  detail::ContextState& state = detail::ContextState::of(context);
  const std::scoped_lock turn(state.tuning);
  const PhaseTimer timer(state, Phase::tuning, entry.def.name);
  // The kernel of lowest priority is the most general, so its first choice is the reference.
  const ReadyKernel& reference =
      **std::find_if(candidates.begin(), candidates.end(),
                     [&](const auto& kernel) { return kernel->def == candidates.back()->def; });
  std::size_t scratch_bytes = 0;
  for (const auto& kernel : candidates) {
    scratch_bytes = std::max(scratch_bytes, kernel->prepared.scratch_bytes);
  }
  Tuner tuner(context, entry.def, problem, scratch_bytes);
  const std::vector<Tensor> expected = tuner.results(reference);

  std::shared_ptr<const ReadyKernel> best;
  double best_time = std::numeric_limits<double>::infinity();
  for (const auto& kernel : candidates) {
    const std::vector<Tensor> actual = tuner.results(*kernel);
    double error = 0;
    for (std::size_t i = 0; i < actual.size() && kernel.get() != &reference; ++i) {
      const double own = relative_error(actual[i], expected[i]);
      if (own > kernel_tolerance(actual[i].dtype(), problem.tf32)) error = own;
    }
    if (error > 0) {
      state.log(LogLevel::warn, "tuning {}: {} is discarded, as it differs from {} by {:.2g}",
                kernel->problem.op, kernel->label(), reference.label(), error);
      continue;
    }
    const double time = tuner.milliseconds(*kernel);
    state.log(LogLevel::debug, "tuning {} -> {}: {} takes {:.4f} ms", kernel->problem.op,
              kernel->problem.outputs[0], kernel->label(), time);
    if (time < best_time * needed_gain) {
      best = kernel;
      best_time = time;
    }
  }
  return best;
}

}  // namespace runner
