#include "src/device/gpu.h"

#include <array>

#include "runner/error.h"

// The device layer of a build without the CUDA toolkit.
namespace runner {
namespace {

constexpr const char* absent = "this build of opsrunner has no CUDA support";

[[noreturn]] void refuse() { throw Error(Code::device, absent); }

}  // namespace

std::vector<GpuInfo> list_gpus() { return {}; }

Device Device::best() { return cpu(); }

LibraryInfo library_info(Library library) {
  constexpr std::array names{"CUDA driver", "cuBLASLt", "cuDNN", "cuRAND", "NVRTC", "NCCL"};
  return {names.at(static_cast<std::size_t>(library)), false, "", "", absent};
}

namespace gpu {

const GpuInfo& require(int) { refuse(); }

DeviceGuard::DeviceGuard(Device device) {
  if (device.is_cuda()) refuse();
}
DeviceGuard::~DeviceGuard() = default;
RelaxedCapture::RelaxedCapture(bool) {}
RelaxedCapture::~RelaxedCapture() = default;

std::shared_ptr<void> allocate(std::size_t) { refuse(); }
std::shared_ptr<void> allocate_mapped(std::size_t) { refuse(); }
bool is_pinned(const void*) { refuse(); }
void copy(void*, const void*, std::size_t, Stream) { refuse(); }
void fill_bytes(void*, std::uint8_t, std::size_t, Stream) { refuse(); }
void fill_normal(void*, DType, std::int64_t, std::uint64_t, float, float) { refuse(); }
std::shared_ptr<CUstream_st> create_stream() { refuse(); }
void synchronize(Stream) { refuse(); }
void drain(Stream) noexcept {}
bool is_capturing(Stream) { refuse(); }
Replay capture(const std::function<void(Stream)>&) { refuse(); }
void launch(const Replay&, Stream) { refuse(); }
Event create_event() { refuse(); }
void record(const Event&, Stream) { refuse(); }
Event mark(Stream) { refuse(); }
void follow(Stream, const Event&) { refuse(); }
double milliseconds_between(const Event&, const Event&) { refuse(); }
void push_range(const std::string&) {}
void pop_range() {}

}  // namespace gpu
}  // namespace runner
