#include "src/device/gpu.h"
#include "src/ops/inference.h"
#include "src/runner/probes/builtin.h"

namespace runner {
namespace {

class SyncProbe : public Observer {
 public:
  explicit SyncProbe(const Watched& watched)
      : watched_(watched), mode_(watched.context().options.sync) {}

  [[nodiscard]] std::string_view name() const override { return "SYNC"; }
  [[nodiscard]] bool replayable() const override { return mode_ == Sync::graph; }

  void begin(const RunEvent& event) override { wait(event, "in work before this graph"); }

  void after(const NodeEvent& event) override {
    const std::vector<KernelNode>& nodes = watched_.plan.nodes;
    const bool op_goes_on = event.index + 1 < nodes.size() &&
                            nodes[event.index + 1].source == nodes[event.index].source;
    if (mode_ == Sync::kernel || (mode_ == Sync::op && !op_goes_on))
      watched_.wait(event, "while running");
  }

  void end(const RunEvent& event) override {
    wait(event, "in this graph; SYNC=kernel names the node");
  }

 private:
  void wait(const RunEvent& event, std::string_view where) const {
    if (watched_.on_gpu()) at_place([&] { return where; }, [&] { gpu::synchronize(event.stream); });
  }

  const Watched& watched_;
  Sync mode_;
};

}  // namespace

std::unique_ptr<Observer> make_sync_probe(const Watched& watched) {
  return std::make_unique<SyncProbe>(watched);
}

}  // namespace runner
