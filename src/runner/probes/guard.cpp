#include <cstring>

#include "src/device/gpu.h"
#include "src/kernels/common/inspect.h"
#include "src/runner/plan/describe.h"
#include "src/runner/plan/placement.h"
#include "src/runner/probes/builtin.h"

// Hashes everything that a kernel must not change, before it and after it.
namespace runner {
namespace {

constexpr std::uint8_t guard_byte = 0xa5;
/// NaN in every floating type, and -1 as an index.
constexpr std::uint8_t poison_byte = 0xff;

struct Region {
  const char* begin = nullptr;
  std::size_t bytes = 0;
  std::string misdeed{};  ///< What a change in it means.
  bool on_host = false;

  [[nodiscard]] bool overlaps(const Region& other) const {
    return std::less()(begin, other.begin + other.bytes) && std::less()(other.begin, begin + bytes);
  }
};

class GuardProbe : public Observer {
 public:
  explicit GuardProbe(const Watched& watched) : watched_(watched), plan_(watched.plan) {}

  [[nodiscard]] std::string_view name() const override { return "GUARD"; }

  void before(const NodeEvent& event) override {
    watched_.wait(event, "before");
    regions_.clear();
    add_slots(event);
    add_tensors(event);
    const KernelNode& node = plan_.nodes[event.index];
    const Prepared& prepared = node.kernel->prepared;
    add(prepared.data.get(), prepared.data_bytes, "changed its launch data", true);
    add(&watched_.resolved[node.first_ref],
        (node.scratch_ref() + 1 - node.first_ref) * sizeof(void*),
        "changed its launch data (the addresses)", true);

    std::vector<Region> written{
        {static_cast<const char*>(watched_.resolved[node.scratch_ref()]), prepared.scratch_bytes}};
    for (const NamedTensor& output : event.outputs) {
      written.push_back({static_cast<const char*>(output.tensor.data()), output.tensor.bytes()});
    }
    std::erase_if(regions_, [&](const Region& region) {
      return std::any_of(written.begin(), written.end(),
                         [&](const Region& own) { return own.bytes > 0 && own.overlaps(region); });
    });
    hashes_ = hash_regions(event.stream);
  }

  void after(const NodeEvent& event) override {
    watched_.wait(event, "while running");
    const std::vector<std::uint64_t> now = hash_regions(event.stream);
    std::vector<std::string> misdeeds;
    for (std::size_t i = 0; i < regions_.size(); ++i) {
      const std::string& misdeed = regions_[i].misdeed;
      if (now[i] != hashes_[i] &&
          std::find(misdeeds.begin(), misdeeds.end(), misdeed) == misdeeds.end()) {
        misdeeds.push_back(misdeed);
      }
    }
    if (!misdeeds.empty()) fail(Code::probe, "it {}", join(misdeeds, ", and "));
  }

 private:
  void add(const void* begin, std::size_t bytes, std::string misdeed, bool on_host = false) {
    if (begin != nullptr && bytes > 0) {
      regions_.push_back({static_cast<const char*>(begin), bytes, std::move(misdeed),
                          on_host || !watched_.on_gpu()});
    }
  }

  void fill(void* data, std::uint8_t value, std::size_t bytes, Stream stream) const {
    watched_.on_gpu() ? gpu::fill_bytes(data, value, bytes, stream)
                      : static_cast<void>(std::memset(data, value, bytes));
  }

  /// Whether the node reads something in this stretch.
  static bool reads(const NodeEvent& event, const void* data, std::size_t bytes) {
    return std::any_of(event.inputs.begin(), event.inputs.end(), [&](const NamedTensor& input) {
      return Region{static_cast<const char*>(input.tensor.data()), input.tensor.bytes()}.overlaps(
          {static_cast<const char*>(data), bytes});
    });
  }

  /// Those that the node reads are watched as its inputs too.
  void add_live(const NodeEvent& event, const void* data, std::size_t bytes,
                const std::string& name) {
    add(data, bytes,
        text("changed {} '{}'", reads(event, data, bytes) ? "its input" : "the live tensor", name));
  }

  void add_slots(const NodeEvent& event) {
    const auto step = static_cast<mem::Time>(event.index);
    for (const Slot& slot : plan_.slots) {
      if (step < slot.span.lower || step >= slot.span.upper) continue;
      const PlanBuffer& buffer = plan_.buffers[slot.first];
      char* data = static_cast<char*>(watched_.ports.back()) + buffer.offset;
      if (step == slot.span.lower) {
        fill(data - guard_bytes, guard_byte, slot.span.size, event.stream);
        fill(data, poison_byte, buffer.bytes, event.stream);
      }
      const std::string name = name_of(plan_, slot);
      add(data - guard_bytes, guard_bytes, text("wrote before the start of '{}'", name));
      add_live(event, data, buffer.bytes, name);
      add(data + buffer.bytes, slot.span.size - guard_bytes - buffer.bytes,
          text("wrote past the end of '{}'", name));
    }
  }

  /// The caller's tensors, and of the constants those that the node reads.
  void add_tensors(const NodeEvent& event) {
    std::size_t port = 0;
    for (const auto* descs :
         {&plan_.signature.inputs, &plan_.signature.states, &plan_.signature.outputs}) {
      for (const NamedDesc& desc : *descs)
        add_live(event, watched_.ports[port++], desc.bytes(), desc.name);
    }
    const KernelNode& node = plan_.nodes[event.index];
    for (std::size_t ref = node.first_ref; ref < node.first_output(); ++ref) {
      const BufferId id = plan_.refs[ref].buffer;
      if (id == no_buffer || plan_.buffers[id].space != PlanBuffer::Space::constant) continue;
      const PlanBuffer& buffer = plan_.buffers[id];
      add_live(event, buffer.constant->data(), buffer.bytes,
               plan_.program->graph.values[buffer.value].name);
    }
  }

  std::vector<std::uint64_t> hash_regions(Stream stream) {
    std::vector<std::uint64_t> hashes(regions_.size());
    if (watched_.on_gpu()) {
      const TensorDesc desc(DType::i64, {std::ssize(hashes)});
      if (sums_.numel() < desc.numel())
        sums_ = plan_.program->context.empty(DType::i64, {2 * desc.numel()});
      gpu::fill_bytes(sums_.data(), 0, desc.bytes(), stream);
      for (std::size_t i = 0; i < regions_.size(); ++i) {
        if (regions_[i].on_host) continue;
        inspect::checksum_on_gpu(regions_[i].begin, regions_[i].bytes,
                                 static_cast<std::uint64_t*>(sums_.data()) + i, stream);
      }
      copy(Tensor::borrow(hashes.data(), desc, Device::cpu()), sums_.view(desc), stream);
    }
    for (std::size_t i = 0; i < regions_.size(); ++i) {
      if (regions_[i].on_host)
        hashes[i] = std::hash<std::string_view>()({regions_[i].begin, regions_[i].bytes});
    }
    return hashes;
  }

  const Watched& watched_;
  const PlanData& plan_;
  std::vector<Region> regions_;
  std::vector<std::uint64_t> hashes_;
  Tensor sums_;
};

}  // namespace

std::unique_ptr<Observer> make_guard_probe(const Watched& watched) {
  return std::make_unique<GuardProbe>(watched);
}

}  // namespace runner
