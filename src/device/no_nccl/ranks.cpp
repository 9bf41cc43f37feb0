#include "src/device/ranks.h"

#include "runner/error.h"

// For a build without nccl.h.
namespace runner::detail {
namespace {

[[noreturn]] void refuse() {
  throw Error(Code::library, "this build of opsrunner has no NCCL support");
}

}  // namespace

Communicator::Id nccl_unique_id() { refuse(); }
std::shared_ptr<Ranks> join_nccl(const Communicator::Id&, int, int, Device, Ranks::Seconds) {
  refuse();
}
// NOLINTNEXTLINE(performance-unnecessary-value-param): the other definition keeps it.
std::shared_ptr<Ranks> borrow_nccl(ncclComm*, Ranks::Seconds, std::function<void()>) { refuse(); }

}  // namespace runner::detail
