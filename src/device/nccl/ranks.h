#pragma once

#include <nccl.h>

#include <mutex>
#include <thread>

#include "src/device/ranks.h"

namespace runner::detail {

class NcclRanks : public Ranks {
 public:
  NcclRanks(ncclComm_t communicator, bool owned, int own_rank, int count, Device own_device,
            Seconds limit, std::function<void()> abort = {})
      : Ranks(own_rank, count, own_device, limit),
        communicator_(communicator),
        owned_(owned),
        abort_(std::move(abort)),
        watchdog_(std::make_unique<Watchdog>(limit, [this] { expire(); })) {}
  ~NcclRanks() override;

  /// Makes one of NCCL's calls. With a non-blocking communicator, it also waits until NCCL has
  /// done the host's part of it.
  void call(const char* doing, const std::function<ncclResult_t(ncclComm_t)>& function);
  void wait(Stream stream, const std::function<std::string()>& objection) override;
  Watchdog* watchdog() override { return watchdog_.get(); }

 private:
  void abandon() noexcept override;
  void abort() noexcept;
  void watch(Stream stream, const std::function<std::string()>& objection);
  void require_time_left(std::chrono::steady_clock::time_point start);

  ncclComm_t communicator_;
  bool owned_;
  std::function<void()> abort_;  ///< The owner's way, if it has one.
  std::mutex mutex_;  ///< So that no thread uses the communicator while another aborts it.
  std::thread aborter_;
  std::unique_ptr<Watchdog> watchdog_;
};

}  // namespace runner::detail
