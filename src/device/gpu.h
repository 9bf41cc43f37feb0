#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runner/device.h"
#include "runner/dtype.h"

// CUDA as the rest of the library sees it: no NVIDIA header, and an Error for every failure.
// All but the first few act on the current device, so call them under a DeviceGuard.
namespace runner::gpu {

/// Throws an error that says why, unless that GPU is there and this build can use it.
const GpuInfo& require(int index);

/// Makes a GPU current, and puts back what was. It does nothing for the CPU.
class DeviceGuard {
 public:
  explicit DeviceGuard(Device device);
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard();

 private:
  [[maybe_unused]] void* previous_ = nullptr;
  [[maybe_unused]] bool restore_ = false;
};

/// Lets this thread allocate, load and wait without spoiling a stream capture that is under way.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(bool on = true);
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture();

 private:
  [[maybe_unused]] int previous_ = -1;
};

std::shared_ptr<void> allocate(std::size_t bytes);
/// Host memory that kernels can write at the same address.
std::shared_ptr<void> allocate_mapped(std::size_t bytes);
bool is_pinned(const void* host);
void copy(void* to, const void* from, std::size_t bytes, Stream stream);
void fill_bytes(void* data, std::uint8_t value, std::size_t bytes, Stream stream);
/// With cuRAND, on the default stream.
void fill_normal(void* data, DType dtype, std::int64_t count, std::uint64_t seed, float mean,
                 float deviation);

std::shared_ptr<CUstream_st> create_stream();
void synchronize(Stream stream);
/// Waits, and keeps quiet about a failure, for a caller who already has one to report.
void drain(Stream stream) noexcept;
bool is_capturing(Stream stream);

/// An instantiated CUDA graph. It may be dropped while a replay is in flight.
using Replay = std::shared_ptr<void>;
/// Captures what `enqueue` puts on a private stream.
Replay capture(const std::function<void(Stream)>& enqueue);
void launch(const Replay& replay, Stream stream);

using Event = std::shared_ptr<void>;
Event create_event();
/// In a capture, it is recorded at each replay.
void record(const Event& event, Stream stream);
/// Within a capture: `mark` stands for the work on its stream so far, which `follow` makes later
/// work on another stream wait for. That stream joins the capture.
Event mark(Stream stream);
void follow(Stream stream, const Event& event);
double milliseconds_between(const Event& start, const Event& stop);

/// NVTX ranges, which nest on the calling thread and need no GPU.
void push_range(const std::string& label);
void pop_range();

}  // namespace runner::gpu
