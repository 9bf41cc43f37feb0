#include "src/device/nccl/ranks.h"

#include <bit>
#include <exception>

#include "src/base/format.h"
#include "src/device/cuda/check.h"
#include "src/device/cuda/stubs.h"
#include "src/device/gpu.h"

RUNNER_STUB(nccl, ncclCommAbort)
RUNNER_STUB(nccl, ncclCommCount)
RUNNER_STUB(nccl, ncclCommCuDevice)
RUNNER_STUB(nccl, ncclCommDestroy)
RUNNER_STUB(nccl, ncclCommFinalize)
RUNNER_STUB(nccl, ncclCommGetAsyncError)
RUNNER_STUB(nccl, ncclCommInitRankConfig)
RUNNER_STUB(nccl, ncclCommUserRank)
RUNNER_STUB(nccl, ncclGetErrorString)
RUNNER_STUB(nccl, ncclGetLastError)
RUNNER_STUB(nccl, ncclGetUniqueId)

namespace runner::detail {
namespace {

using Clock = std::chrono::steady_clock;

std::string describe(const char* doing, ncclResult_t result) {
  const std::string_view detail = stub::ncclGetLastError(nullptr);
  return text("NCCL failed while {}: {}{}{}", doing, stub::ncclGetErrorString(result),
              detail.empty() ? "" : "; ", detail);
}

void check(ncclResult_t result, const char* doing) {
  if (result != ncclSuccess) throw Error(Code::device, describe(doing, result));
}

ncclResult_t state_of(ncclComm_t communicator) {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t result = stub::ncclCommGetAsyncError(communicator, &state);
  return result == ncclSuccess ? state : result;
}

}  // namespace

NcclRanks::~NcclRanks() {
  watchdog_.reset();
  const bool to_end = owned_ && !libraries_are_closing();
  // Finalising waits for the others, which would hold back the error that this rank is dying of.
  if (to_end && std::uncaught_exceptions() > 0) sever();
  if (to_end && !failed()) {
    try {
      const gpu::DeviceGuard guard(device);
      const gpu::RelaxedCapture relaxed;
      call("finishing", [](ncclComm_t own) { return stub::ncclCommFinalize(own); });
      stub::ncclCommDestroy(communicator_);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): `call` has aborted it instead.
    }
  }
  if (aborter_.joinable()) {
    aborter_.join();
  } else if (failed()) {
    abort();
  }
}

void NcclRanks::abort() noexcept {
  // NCCL forbids an abort during another call. One that began before the failure ends first, and
  // none begins after it.
  {
    const std::scoped_lock lock(mutex_);
  }
  if (abort_) return abort_();
  stub::ncclCommAbort(communicator_);
}

// Aborting ends the kernels at once, but returns only when no CUDA graph holds one any more.
void NcclRanks::abandon() noexcept try {
  aborter_ = std::thread([this] { abort(); });
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the destructor aborts instead.
}

void NcclRanks::require_time_left(Clock::time_point start) {
  if (Clock::now() - start > timeout) give_up(no_answer());
  std::this_thread::yield();
}

void NcclRanks::call(const char* doing, const std::function<ncclResult_t(ncclComm_t)>& function) {
  const std::scoped_lock lock(mutex_);
  require_sound();
  const auto start = Clock::now();
  ncclResult_t result = function(communicator_);
  for (; result == ncclInProgress; result = state_of(communicator_)) require_time_left(start);
  if (result != ncclSuccess) give_up(describe(doing, result));
}

void NcclRanks::wait(Stream stream, const std::function<std::string()>& objection) {
  const gpu::RelaxedCapture relaxed;
  try {
    watch(stream, objection);
  } catch (const Error&) {
    // The abort lets the rest of the plan run, and the caller is about to free what that writes.
    const auto start = Clock::now();
    while (cudaStreamQuery(stream) == cudaErrorNotReady && Clock::now() - start < timeout) {
      std::this_thread::yield();
    }
    throw;
  }
}

void NcclRanks::watch(Stream stream, const std::function<std::string()>& objection) {
  const auto start = Clock::now();
  for (;;) {
    const cudaError_t status = cudaStreamQuery(stream);
    const std::scoped_lock lock(mutex_);
    require_sound();
    if (const std::string why = objection(); !why.empty()) give_up(why);
    if (const ncclResult_t state = state_of(communicator_);
        state != ncclSuccess && state != ncclInProgress) {
      give_up(describe("communicating", state));
    }
    if (status != cudaErrorNotReady) return gpu::check(status, "waiting for a stream");
    require_time_left(start);
  }
}

Communicator::Id nccl_unique_id() {
  ncclUniqueId id{};
  check(stub::ncclGetUniqueId(&id), "making an id");
  return std::bit_cast<Communicator::Id>(id);
}

std::shared_ptr<Ranks> join_nccl(const Communicator::Id& id, int rank, int size, Device device,
                                 Ranks::Seconds timeout) {
  const gpu::DeviceGuard guard(device);
  const gpu::RelaxedCapture relaxed;
  // Only a non-blocking communicator can be given up while it waits for the others.
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t communicator = nullptr;
  const ncclResult_t result = stub::ncclCommInitRankConfig(
      &communicator, size, std::bit_cast<ncclUniqueId>(id), rank, &config);
  if (result != ncclInProgress) check(result, "starting");
  std::shared_ptr<NcclRanks> ranks;
  try {
    ranks = std::make_shared<NcclRanks>(communicator, true, rank, size, device, timeout);
  } catch (...) {
    stub::ncclCommAbort(communicator);
    throw;
  }
  ranks->call("starting", state_of);
  watch_for_exit();
  return ranks;
}

std::shared_ptr<Ranks> borrow_nccl(ncclComm* communicator, Ranks::Seconds timeout,
                                   std::function<void()> abort) {
  int rank = 0;
  int size = 0;
  int index = 0;
  constexpr const char* doing = "examining the communicator";
  check(stub::ncclCommUserRank(communicator, &rank), doing);
  check(stub::ncclCommCount(communicator, &size), doing);
  check(stub::ncclCommCuDevice(communicator, &index), doing);
  return std::make_shared<NcclRanks>(communicator, false, rank, size, Device::cuda(index), timeout,
                                     std::move(abort));
}

}  // namespace runner::detail
