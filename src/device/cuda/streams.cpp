#include <exception>

#include "src/device/cuda/check.h"
#include "src/device/cuda/inherited.h"
#include "src/device/gpu.h"

namespace runner::gpu {

RelaxedCapture::RelaxedCapture(bool on) {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  if (on && !is_inherited() && cudaThreadExchangeStreamCaptureMode(&mode) == cudaSuccess)
    previous_ = mode;
}

RelaxedCapture::~RelaxedCapture() {
  if (previous_ < 0) return;
  auto mode = static_cast<cudaStreamCaptureMode>(previous_);
  cudaThreadExchangeStreamCaptureMode(&mode);
}

std::shared_ptr<CUstream_st> create_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return {stream, [](cudaStream_t done) {
            if (!is_inherited()) cudaStreamDestroy(done);
          }};
}

// A wait for any stream would otherwise break a capture in global mode on another thread.
void synchronize(Stream stream) {
  const RelaxedCapture relaxed;
  check(cudaStreamSynchronize(stream), "waiting for a stream");
}

void drain(Stream stream) noexcept {
  const RelaxedCapture relaxed;
  cudaStreamSynchronize(stream);
}

bool is_capturing(Stream stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &status), "examining a stream");
  return status != cudaStreamCaptureStatusNone;
}

Replay capture(const std::function<void(Stream)>& enqueue) {
  const RelaxedCapture relaxed;
  const auto stream = create_stream();
  // Relaxed, so that the host's other threads may go on allocating and waiting meanwhile.
  check(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeRelaxed), "starting a capture");
  std::exception_ptr failure;
  try {
    enqueue(stream.get());
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t graph = nullptr;
  const cudaError_t status = cudaStreamEndCapture(stream.get(), &graph);
  const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owned(graph, cudaGraphDestroy);
  if (failure) {
    cudaGetLastError();
    std::rethrow_exception(failure);
  }
  check(status, "ending a capture");

  cudaGraphExec_t replay = nullptr;
  check(cudaGraphInstantiate(&replay, graph), "instantiating a CUDA graph");
  return std::shared_ptr<CUgraphExec_st>(replay, [](cudaGraphExec_t done) {
    if (is_inherited()) return;
    const RelaxedCapture relaxed_again;
    cudaGraphExecDestroy(done);
  });
}

void launch(const Replay& replay, Stream stream) {
  check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(replay.get()), stream),
        "launching a CUDA graph");
}

Event create_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "creating an event");
  return std::shared_ptr<CUevent_st>(event, [](cudaEvent_t done) {
    if (!is_inherited()) cudaEventDestroy(done);
  });
}

void record(const Event& event, Stream stream) {
  const unsigned flags = is_capturing(stream) ? cudaEventRecordExternal : cudaEventRecordDefault;
  check(cudaEventRecordWithFlags(static_cast<cudaEvent_t>(event.get()), stream, flags),
        "recording an event");
}

Event mark(Stream stream) {
  Event event = create_event();
  check(cudaEventRecord(static_cast<cudaEvent_t>(event.get()), stream), "recording an event");
  return event;
}

void follow(Stream stream, const Event& event) {
  check(cudaStreamWaitEvent(stream, static_cast<cudaEvent_t>(event.get())), "ordering two streams");
}

double milliseconds_between(const Event& start, const Event& stop) {
  const RelaxedCapture relaxed;
  float elapsed = 0;
  check(cudaEventElapsedTime(&elapsed, static_cast<cudaEvent_t>(start.get()),
                             static_cast<cudaEvent_t>(stop.get())),
        "reading an event");
  return elapsed;
}

}  // namespace runner::gpu
