#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <memory>

#include "runner/device.h"
#include "runner/export.h"

struct ncclComm;

namespace runner {

namespace detail {
class Ranks;
}

/// One rank's link to the others, for `Options::communicator`. Copies refer to the same link. All
/// ranks must launch the same collectives in the same order, so it serves one stream at a time.
/// See docs/guides/parallel.md.
class RUNNER_API Communicator {
 public:
  /// The bytes of an ncclUniqueId.
  using Id = std::array<char, 128>;
  using Seconds = std::chrono::duration<double>;
  /// How long a rank waits for the others, in starting, launching or `check()`, before Code::rank.
  static constexpr Seconds default_timeout{300};

  /// All processes that mpirun started; each must call this. Their tensors travel through MPI on
  /// the CPU, and through NCCL on GPUs, where the processes of a host take one GPU each. MPI is
  /// initialised if it is not yet, and then finalised at exit.
  static Communicator from_mpi(Backend backend, Seconds timeout = default_timeout);

  /// One rank makes an id, and hands it to the others by any means.
  static Id unique_id();
  /// Joins the NCCL communicator of that id, and waits for the rest. Ranks cannot share a GPU.
  static Communicator from_id(const Id& id, int rank, int size, Device device,
                              Seconds timeout = default_timeout);
  /// The host's ncclComm_t, which must outlive this. When the link fails it has to be aborted, as
  /// nothing else ends its kernels. An owner that must do that itself gives `abort`, which is
  /// called once, on another thread, and must not throw. Without it ncclCommAbort is called, and
  /// the host must neither use nor destroy the handle once `failed()`.
  static Communicator borrow(ncclComm* communicator, Seconds timeout = default_timeout,
                             std::function<void()> abort = {});

  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  [[nodiscard]] Device device() const;
  /// A rank has not answered in time, a launch has stopped partway, or the link has broken. Every
  /// later collective throws.
  [[nodiscard]] bool failed() const;

 private:
  friend class detail::Ranks;
  Communicator() = default;
  std::shared_ptr<detail::Ranks> ranks_;
};

}  // namespace runner
