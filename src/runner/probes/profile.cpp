#include "src/context/trace.h"
#include "src/runner/plan/ranges.h"
#include "src/runner/probes/builtin.h"
#include "src/runner/probes/kernel_timer.h"

// The probes that show where the time goes.
namespace runner {
namespace {

class TraceProbe : public Observer {
 public:
  explicit TraceProbe(const Watched& watched)
      : watched_(watched), timer_(watched.nodes.size(), watched.on_gpu(), true) {}

  [[nodiscard]] std::string_view name() const override { return "TRACE"; }
  [[nodiscard]] bool replayable() const override { return true; }

  void begin(const RunEvent& /*event*/) override { start_ = Trace::Clock::now(); }
  void before(const NodeEvent& event) override { timer_.before(event.index, event.stream); }
  void after(const NodeEvent& event) override { timer_.after(event.index, event.stream); }

  void end(const RunEvent& event) override {
    const Context& context = watched_.plan.program->context;
    context.synchronize(event.stream);
    const auto finish = Trace::Clock::now();
    Trace& trace = *watched_.context().trace;
    trace.add("", event.runner, start_, finish - start_, {{"run", event.run}});

    // The GPU's clock is not the host's, so the kernels are laid out backwards from the wait.
    const std::string track =
        text("{}, stream {}", context.device(), static_cast<const void*>(event.stream));
    auto at = finish;
    for (std::size_t i = watched_.nodes.size(); i-- > 0;) {
      const auto& [node, inputs, outputs] = watched_.nodes[i];
      const Trace::Duration duration(1000 * timer_.milliseconds(i));
      at -= std::chrono::ceil<Trace::Clock::duration>(duration);
      trace.add(track, node.path, at, duration,
                {{"op", to_string(node.op)},
                 {"kernel", node.kernel + ":" + node.choice},
                 {"tensors", describe_tensors(inputs, outputs)}});
    }
    trace.flush();
  }

 private:
  const Watched& watched_;
  KernelTimer timer_;
  Trace::Clock::time_point start_;
};

class NvtxProbe : public Observer {
 public:
  explicit NvtxProbe(const Watched& watched) : watched_(watched) {}
  NvtxProbe(const NvtxProbe&) = delete;
  NvtxProbe& operator=(const NvtxProbe&) = delete;
  ~NvtxProbe() override { close_to(0); }

  [[nodiscard]] bool waits() const override { return false; }

  void begin(const RunEvent& event) override {
    close_to(0);  // What a launch that threw left open.
    open(text("{} ({})", event.runner, to_string(watched_.plan.signature.dims)));
  }
  void before(const NodeEvent& event) override {
    open(text("{} ({})", event.node.path, describe_tensors(event.inputs, event.outputs)));
  }
  void after(const NodeEvent& /*event*/) override { close_to(1); }
  void end(const RunEvent& /*event*/) override { close_to(0); }

 private:
  void open(const std::string& label) {
    gpu::push_range(label);
    ++depth_;
  }
  void close_to(int depth) {
    for (; depth_ > depth; --depth_) gpu::pop_range();
  }

  const Watched& watched_;
  int depth_ = 0;
};

}  // namespace

std::unique_ptr<Observer> make_trace_probe(const Watched& watched) {
  return std::make_unique<TraceProbe>(watched);
}

std::unique_ptr<Observer> make_nvtx_probe(const Watched& watched) {
  return std::make_unique<NvtxProbe>(watched);
}

}  // namespace runner
