#include <cstring>

#include "device/gpu.h"
#include "kernels/inspect.h"
#include "runner/plan/describe.h"
#include "runner/probes/builtin.h"
#include "runner/values/layout.h"

namespace runner {
namespace {

using inspect::Finding;

bool broadcasts_to(const Shape& shape, const Shape& whole) {
  if (shape.size() > whole.size()) return false;
  return std::equal(
      shape.begin(), shape.end(), whole.end() - shape.size(),
      [](std::int64_t own, std::int64_t wanted) { return own == wanted || own == 1; });
}

bool is_scanned(const Tensor& tensor) { return is_floating(tensor.dtype()) && tensor.numel() > 0; }

class Overflows : public OverflowProbe {
 public:
  explicit Overflows(const Watched& watched)
      : watched_(watched), context_(watched.plan.program->context) {
    std::vector<inspect::ScanInput> inputs;
    std::vector<inspect::ScanDetails> details;
    std::vector<std::size_t> first_inputs;
    for (std::size_t i = 0; i < watched.nodes.size(); ++i) {
      first_target_.push_back(targets_.size());
      const KernelNode& node = watched.plan.nodes[i];
      // What such an op leaves unwritten may be anything, and what it writes was scanned before.
      if (!node.copied_input && node.source->entry->def.writes_part) continue;
      for (const NamedTensor& output : watched.nodes[i].outputs) {
        if (!is_scanned(output.tensor)) continue;
        const TensorDesc& desc = output.tensor.desc();
        first_inputs.push_back(inputs.size());
        for (const auto& [name, input] : watched.nodes[i].inputs) {
          // An input that the node overwrites can tell nothing afterwards.
          if (!is_scanned(input) || input.data() == output.tensor.data()) continue;
          const bool broadcasts = broadcasts_to(input.shape(), desc.shape);
          inputs.push_back({input.data(), input.dtype(), broadcast_loop<1>({&input.desc()}),
                            broadcasts,
                            broadcasts ? broadcast_loop<2>({&desc, &input.desc()}) : Loop<2>{}});
          input_names_.push_back(name);
        }
        details.push_back({broadcast_loop<1>({&desc}), nullptr,
                           static_cast<int>(inputs.size() - first_inputs.back())});
        targets_.push_back({i, &output, first_inputs.back()});
      }
    }
    first_target_.push_back(targets_.size());

    const Tensor input_table = upload(inputs);
    for (std::size_t i = 0; i < details.size(); ++i) {
      details[i].inputs =
          static_cast<const inspect::ScanInput*>(input_table.data()) + first_inputs[i];
    }
    memory_ = {upload(std::vector<Finding>(1)), upload(details), input_table};
  }

  [[nodiscard]] std::string_view name() const override { return "OVERFLOW"; }
  [[nodiscard]] bool waits() const override { return false; }
  [[nodiscard]] bool replayable() const override { return true; }

  void begin(const RunEvent& event) override {
    if (event.in_callers_capture && !captured_) {
      // The caller's graph may outlive this execution, though not its plan.
      captured_ = true;
      watched_.plan.keep(memory_);
    }
    if (dirty_ || event.in_callers_capture) clear(event.stream);
    dirty_ = !event.in_callers_capture;
  }

  void after(const NodeEvent& event) override {
    for (std::size_t i = first_target_[event.index]; i < first_target_[event.index + 1]; ++i) {
      const Tensor& output = targets_[i].output->tensor;
      const inspect::Scan scan{static_cast<unsigned>(i + 1),
                               output.data(),
                               output.dtype(),
                               output.numel(),
                               is_dense(output.desc()) && output.desc().alignment == max_alignment,
                               static_cast<const inspect::ScanDetails*>(memory_[1].data()) + i,
                               static_cast<Finding*>(memory_[0].data())};
      watched_.on_gpu() ? inspect::scan_on_gpu(scan, *watched_.context().gpu,
                                               watched_.context().launches_early(), event.stream)
                        : inspect::scan_on_cpu(scan);
    }
  }

  void end(const RunEvent& event) override {
    if (!event.in_callers_capture) report(event.stream, text("run {}: ", event.run));
  }

  void check() override {
    if (captured_) report(nullptr, "");
  }

 private:
  struct Target {
    std::size_t node;
    const NamedTensor* output;
    std::size_t first_input;
  };

  template <class T>
  [[nodiscard]] Tensor upload(const std::vector<T>& table) const {
    const auto bytes = std::as_bytes(std::span(table));
    return context_.to_device(Tensor::from_bytes(DType::u8, {std::ssize(bytes)}, bytes));
  }

  void clear(Stream stream) const {
    void* finding = memory_[0].data();
    watched_.on_gpu() ? gpu::fill_bytes(finding, 0, sizeof(Finding), stream)
                      : static_cast<void>(std::memset(finding, 0, sizeof(Finding)));
  }

  void report(Stream stream, const std::string& run) {
    Finding finding{};
    copy(Tensor::borrow(&finding, memory_[0].desc(), Device::cpu()), memory_[0], stream);
    dirty_ = false;
    if (finding.scan == 0) return;
    clear(stream);
    context_.synchronize(stream);

    const auto& [node, output, first_input] = targets_.at(finding.scan - 1);
    const TensorDesc& desc = output->tensor.desc();
    std::vector<std::string> bad;
    for (unsigned i = 0; i < 32; ++i) {
      if ((finding.bad_inputs >> i & 1U) != 0)
        bad.push_back(text("'{}'", input_names_.at(first_input + i)));
    }
    const std::string message =
        text("{}{}: '{}' ({}) holds {} NaN and {} Inf, the first at {}; {}", run,
             blame(watched_.plan.nodes[node]), output->name, desc, finding.nans, finding.infinities,
             index_at(desc.shape, axes_by_stride(desc),
                      static_cast<std::int64_t>(~finding.first_complement)),
             bad.empty() ? "its inputs were finite" : "not finite among its inputs: " + join(bad));
    if (context_.options().overflow == Overflow::stop) throw Error(Code::probe, message);
    watched_.context().log(LogLevel::warn, "{}: {}", watched_.plan.program->name, message);
  }

  const Watched& watched_;
  const Context& context_;
  std::vector<Target> targets_;
  std::vector<std::size_t> first_target_;  ///< By node.
  std::vector<std::string> input_names_;
  std::vector<Tensor> memory_;  ///< The finding, the details and their inputs.
  bool captured_ = false;
  bool dirty_ = false;  ///< A launch threw before its finding was read.
};

}  // namespace

std::unique_ptr<OverflowProbe> make_overflow_probe(const Watched& watched) {
  return std::make_unique<Overflows>(watched);
}

}  // namespace runner
