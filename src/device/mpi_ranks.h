#pragma once

#include <vector>

#include "src/base/fork.h"
#include "src/device/mpi/world.h"
#include "src/device/ranks.h"

namespace runner::detail {

/// The processes of MPI_COMM_WORLD.
class MpiRanks : public Ranks {
 public:
  explicit MpiRanks(Seconds limit);

  /// Shows `use` every rank's `bytes`, in rank order. The CPU's collectives are all made of this.
  void gather(const void* own, std::size_t bytes, const std::function<void(const std::byte*)>& use);

 private:
  MpiRanks(std::unique_ptr<MpiWorld>&& world, Seconds limit);
  void abandon() noexcept override;

  std::unique_ptr<MpiWorld> world_;
  Mutex mutex_;
  std::unique_ptr<std::vector<std::byte>> all_ = std::make_unique<std::vector<std::byte>>();
};

}  // namespace runner::detail
