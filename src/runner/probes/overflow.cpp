#include <cstring>

#include "runner/ops.h"
#include "src/core/layout.h"
#include "src/device/gpu.h"
#include "src/kernels/common/inspect.h"
#include "src/ops/fused/linear.h"
#include "src/runner/plan/describe.h"
#include "src/runner/probes/builtin.h"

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
    for (std::size_t i = 0; i < watched.nodes.size(); ++i) {
      first_target_.push_back(targets_.size());
      add_targets(i);
    }
    first_target_.push_back(targets_.size());

    input_table_ = upload(inputs_);
    for (std::size_t i = 0; i < details_.size(); ++i) {
      details_[i].inputs =
          static_cast<const inspect::ScanInput*>(input_table_.data()) + targets_[i].first_input;
    }
    details_table_ = upload(details_);
    findings_ = upload(std::vector<Finding>(targets_.size()));
    words_ = upload(std::vector<std::uint32_t>(1 + watched.nodes.size()));
    describe_scans();
    alarm_ = watched.context().faults.take();
  }

  Overflows(const Overflows&) = delete;
  Overflows& operator=(const Overflows&) = delete;
  ~Overflows() override { watched_.context().faults.give_back(alarm_); }

  [[nodiscard]] std::string_view name() const override { return "OVERFLOW"; }
  [[nodiscard]] bool waits() const override { return false; }
  [[nodiscard]] bool replayable() const override { return true; }

  void begin(const RunEvent& event) override {
    if (event.in_callers_capture && !captured_) {
      // The caller's graph may outlive this execution, though not its plan.
      captured_ = true;
      watched_.plan.keep(
          {findings_, words_, details_table_, input_table_, scan_table_, block_table_});
    }
    if (dirty_ || captured_) clear(event.stream);
    dirty_ = !event.in_callers_capture;
  }

  [[nodiscard]] std::uint32_t* mark(std::size_t node) const override {
    return watched_.plan.nodes[node].kernel->def->marks_non_finite ? found_rank() + 1 + node
                                                                   : nullptr;
  }

  void after(const NodeEvent& event) override {
    if (!watched_.on_gpu()) {
      for (std::size_t i = first_target_[event.index]; i < first_target_[event.index + 1]; ++i)
        inspect::scan_on_cpu(scans_[i]);
      return;
    }
    const auto [first_block, blocks] = batches_[event.index];
    if (blocks == 0) return;
    inspect::scan_on_gpu(
        {static_cast<const inspect::Scan*>(scan_table_.data()),
         static_cast<const unsigned*>(block_table_.data()) + first_block, blocks, alarm_},
        watched_.context().launches_early() && watched_.plan.lanes.empty(), event.stream);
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
    const char* if_inputs_finite;
  };

  struct Batch {
    std::size_t first_block = 0;
    unsigned blocks = 0;
  };

  [[nodiscard]] std::uint32_t* found_rank() const {
    return static_cast<std::uint32_t*>(words_.data());
  }

  void describe_scans() {
    for (std::size_t i = 0; i < targets_.size(); ++i) {
      const Tensor& output = targets_[i].output->tensor;
      scans_.push_back(
          {static_cast<unsigned>(targets_.size() - i), output.data(), output.dtype(),
           output.numel(), is_dense(output.desc()) && output.desc().alignment == max_alignment,
           static_cast<const inspect::ScanDetails*>(details_table_.data()) + i,
           static_cast<Finding*>(findings_.data()) + i, found_rank(), mark(targets_[i].node)});
    }
    if (!watched_.on_gpu()) return;
    const std::vector<std::size_t>& windows = watched_.plan.scanned_after;
    std::vector<unsigned> block_scans;
    batches_.resize(watched_.nodes.size());
    for (std::size_t node = 0; node < batches_.size();) {
      const std::size_t last = windows.empty() ? node : windows[node];
      const std::size_t first = first_target_[node];
      const std::size_t end = first_target_[last + 1];
      batches_[last] = {block_scans.size(),
                        inspect::share_blocks(std::span(scans_).subspan(first, end - first),
                                              *watched_.context().gpu)};
      for (std::size_t i = first; i < end; ++i)
        block_scans.insert(block_scans.end(), scans_[i].blocks, static_cast<unsigned>(i));
      node = last + 1;
    }
    scan_table_ = upload(scans_);
    block_table_ = upload(block_scans);
  }

  void add_targets(std::size_t index) {
    const KernelNode& node = watched_.plan.nodes[index];
    const Watched::Node& tensors = watched_.nodes[index];
    // A copy makes no value, and may be of a cache's unused slots, which may hold anything.
    if (node.copied_input) return;
    if (!node.source->entry->def.writes_part) {
      for (const NamedTensor& output : tensors.outputs) add_output(index, output);
      return;
    }
    // So may most of what this op writes. It gives the rest as results too, or else is given it,
    // and then a kernel's scan has seen it.
    const std::size_t written = node.source->entry->def.writes.size();
    for (std::size_t i = written; i < tensors.outputs.size(); ++i)
      add_output(index, tensors.outputs.begin()[i]);
    if (node.source->op.name == ops::FusedQkv::name) return;
    const NamedTensor* input = tensors.inputs.begin();
    for (std::size_t ref = node.first_ref; ref < node.first_output(); ++ref) {
      const BufferId id = watched_.plan.refs[ref].buffer;
      if (id == no_buffer) continue;
      const PlanBuffer& buffer = watched_.plan.buffers[id];
      const bool unseen = buffer.space != PlanBuffer::Space::workspace || buffer.is_copy;
      if (unseen && is_scanned(input->tensor) && !is_written(tensors, input->tensor)) {
        targets_.push_back(
            {index, input, inputs_.size(), "it is an input, and is written into a state"});
        details_.push_back({broadcast_loop<1>({&input->tensor.desc()}), nullptr, 0, true});
      }
      ++input;
    }
  }

  static bool is_written(const Watched::Node& tensors, const Tensor& input) {
    return std::any_of(
        tensors.outputs.begin(), tensors.outputs.end(),
        [&](const NamedTensor& output) { return output.tensor.data() == input.data(); });
  }

  void add_output(std::size_t index, const NamedTensor& output) {
    if (!is_scanned(output.tensor)) return;
    const KernelNode& node = watched_.plan.nodes[index];
    const OpDef& op = node.source->entry->def;
    const TensorDesc& desc = output.tensor.desc();
    const bool keeps_places = node.kernel->def->in_place || !node.source->parts.empty();
    const std::size_t first_input = inputs_.size();
    for (const auto& [name, input] : watched_.nodes[index].inputs) {
      if (!is_scanned(input) || is_written(watched_.nodes[index], input)) continue;
      const bool broadcasts = broadcasts_to(input.shape(), desc.shape);
      inputs_.push_back({input.data(), input.dtype(), broadcast_loop<1>({&input.desc()}),
                         broadcasts,
                         broadcasts ? broadcast_loop<2>({&desc, &input.desc()}) : Loop<2>{},
                         !broadcasts || !keeps_places});
      input_names_.push_back(name);
    }
    // What a node has read and then overwritten cannot be examined.
    const bool hides_input = !op.writes.empty() && !op.writes_part && op.name != ops::Copy::name;
    targets_.push_back({index, &output, first_input,
                        hides_input ? "the inputs that it does not overwrite were finite"
                                    : "its inputs were finite"});
    details_.push_back({broadcast_loop<1>({&desc}), nullptr,
                        static_cast<int>(inputs_.size() - first_input),
                        hides_input || op.places_minus_infinity});
  }

  template <class T>
  [[nodiscard]] Tensor upload(const std::vector<T>& table) const {
    const auto bytes = std::as_bytes(std::span(table));
    return context_.to_device(Tensor::from_bytes(DType::u8, {std::ssize(bytes)}, bytes));
  }

  void clear(Stream stream) const {
    for (const Tensor* table : {&findings_, &words_}) {
      if (table->numel() == 0) continue;
      watched_.on_gpu() ? gpu::fill_bytes(table->data(), 0, table->numel(), stream)
                        : static_cast<void>(std::memset(table->data(), 0, table->numel()));
    }
  }

  template <class T>
  [[nodiscard]] std::vector<T> download(const Tensor& table, Stream stream) const {
    std::vector<T> values(table.numel() / sizeof(T));
    copy(Tensor::borrow(values.data(), table.desc(), Device::cpu()), table, stream);
    return values;
  }

  void report(Stream stream, const std::string& run) {
    if (watched_.on_gpu()) gpu::synchronize(stream);
    dirty_ = false;
    if (watched_.on_gpu() && std::exchange(alarm_.record->ticket, 0) != alarm_.ticket) return;
    const std::uint32_t rank = download<std::uint32_t>(words_, stream)[0];
    if (rank == 0) return;
    const Finding finding = download<Finding>(findings_, stream).at(targets_.size() - rank);
    clear(stream);
    context_.synchronize(stream);

    const auto& [node, output, first_input, if_inputs_finite] = targets_.at(targets_.size() - rank);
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
             bad.empty() ? if_inputs_finite : "not finite among its inputs: " + join(bad));
    if (context_.options().overflow == Overflow::stop) throw Error(Code::probe, message);
    watched_.context().log(LogLevel::warn, "{}: {}", watched_.plan.program->name, message);
  }

  const Watched& watched_;
  const Context& context_;
  std::vector<Target> targets_;
  std::vector<std::size_t> first_target_;      ///< By node.
  std::vector<inspect::ScanDetails> details_;  ///< By target.
  std::vector<inspect::ScanInput> inputs_;
  std::vector<std::string> input_names_;
  std::vector<inspect::Scan> scans_;  ///< By target.
  std::vector<Batch> batches_;        ///< By the node that they follow.
  FaultSink alarm_;
  // On the context's device.
  Tensor findings_;  ///< By target.
  Tensor words_;     ///< The rank of the first finding, and each node's mark.
  Tensor scan_table_;
  Tensor block_table_;
  Tensor details_table_;
  Tensor input_table_;
  bool captured_ = false;
  bool dirty_ = false;  ///< A launch threw before its finding was read.
};

}  // namespace

std::unique_ptr<OverflowProbe> make_overflow_probe(const Watched& watched) {
  return std::make_unique<Overflows>(watched);
}

}  // namespace runner
