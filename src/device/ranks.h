#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "runner/communicator.h"
#include "src/device/watchdog.h"

namespace runner::detail {

/// What a Communicator refers to: an MpiRanks on the CPU, and an NcclRanks on a GPU.
class Ranks {
 public:
  using Seconds = Communicator::Seconds;

  Ranks(int own_rank, int count, Device own_device, Seconds limit)
      : rank(own_rank), size(count), device(own_device), timeout(limit) {}
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  virtual ~Ranks() = default;

  static Ranks& of(const Communicator& communicator) { return *communicator.ranks_; }
  static Communicator wrap(std::shared_ptr<Ranks> ranks) {
    Communicator communicator;
    communicator.ranks_ = std::move(ranks);
    return communicator;
  }

  /// Waits for the collectives on the stream. It gives up when the time runs out, or as soon as
  /// `objection` says anything.
  virtual void wait(Stream /*stream*/, const std::function<std::string()>& /*objection*/) {}

  /// For calls that may block behind a collective. Null where none can.
  virtual Watchdog* watchdog() { return nullptr; }

  [[nodiscard]] bool failed() const { return failed_; }
  void require_sound() const;
  /// Throws if the watchdog has severed it.
  void require_in_time() const;
  /// Ends all use of the link.
  void sever() noexcept;

  const int rank;
  const int size;
  const Device device;
  const Seconds timeout;

 protected:
  /// Severs it, and throws.
  [[noreturn]] void give_up(const std::string& why);
  /// Severs it from another thread. The next use throws.
  void expire() noexcept;
  [[nodiscard]] std::string no_answer() const;
  virtual void abandon() noexcept = 0;

 private:
  std::atomic<bool> failed_ = false;
  std::atomic<bool> expired_ = false;
};

/// These three throw in a build without NCCL.
Communicator::Id nccl_unique_id();
std::shared_ptr<Ranks> join_nccl(const Communicator::Id& id, int rank, int size, Device device,
                                 Ranks::Seconds timeout);
std::shared_ptr<Ranks> borrow_nccl(ncclComm* communicator, Ranks::Seconds timeout,
                                   std::function<void()> abort);

}  // namespace runner::detail
