#include <unistd.h>

#include <cstring>

#include "src/base/format.h"
#include "src/device/mpi_ranks.h"

namespace runner {

using detail::Ranks;

void Ranks::require_sound() const {
  if (!failed_) return;
  fail(Code::rank, "rank {}: the communicator has failed before{}", rank,
       expired_ ? ", since " + no_answer() : "");
}

void Ranks::require_in_time() const {
  if (expired_) fail(Code::rank, "rank {} of {}: {}", rank, size, no_answer());
}

void Ranks::sever() noexcept {
  if (!failed_.exchange(true)) abandon();
}

void Ranks::expire() noexcept {
  if (failed_) return;
  expired_ = true;
  sever();
}

std::string Ranks::no_answer() const {
  return text("another rank has not answered within {} s", timeout.count());
}

void Ranks::give_up(const std::string& why) {
  sever();
  fail(Code::rank, "rank {} of {}: {}", rank, size, why);
}

namespace {

void check_timeout(Communicator::Seconds timeout) {
  if (timeout.count() > 0) return;
  fail(Code::argument, "the timeout is {} s, but must be positive", timeout.count());
}

/// What a process tells the others before NCCL starts.
struct Greeting {
  std::array<char, 256> host{};
  std::size_t gpus = 0;
  bool has_nccl = false;
  Communicator::Id id{};  ///< Only rank 0's counts.
};

/// Every rank reaches the same verdict, so none is left waiting for one that has refused.
std::shared_ptr<Ranks> start_nccl(detail::MpiRanks& world) {
  Greeting own{.gpus = list_gpus().size(), .has_nccl = library_info(Library::nccl).available};
  gethostname(own.host.data(), own.host.size() - 1);
  if (world.rank == 0 && own.gpus > 0 && own.has_nccl) own.id = detail::nccl_unique_id();
  std::vector<Greeting> all(world.size);
  world.gather(&own, sizeof(own), [&](const std::byte* bytes) {
    std::memcpy(all.data(), bytes, all.size() * sizeof(own));
  });

  const auto sharing_host = [&](const Greeting& one, int before) {
    return std::count_if(all.begin(), all.begin() + before,
                         [&](const Greeting& other) { return other.host == one.host; });
  };
  for (const Greeting& one : all) {
    if (const std::size_t ranks = sharing_host(one, world.size); ranks > one.gpus) {
      fail(Code::device, "{} runs {} ranks, but a rank there sees {} GPUs; each needs its own",
           one.host.data(), ranks, one.gpus);
    }
    if (!one.has_nccl) {
      fail(Code::library, "{} lacks NCCL{}", one.host.data(),
           own.has_nccl ? "" : ": " + library_info(Library::nccl).problem);
    }
  }
  const Device device = Device::cuda(static_cast<int>(sharing_host(own, world.rank)));
  return detail::join_nccl(all[0].id, world.rank, world.size, device, world.timeout);
}

}  // namespace

Communicator Communicator::from_mpi(Backend backend, Seconds timeout) {
  check_timeout(timeout);
  const auto world = std::make_shared<detail::MpiRanks>(timeout);
  return Ranks::wrap(backend == Backend::cpu ? world : start_nccl(*world));
}

Communicator::Id Communicator::unique_id() { return detail::nccl_unique_id(); }

Communicator Communicator::from_id(const Id& id, int rank, int size, Device device,
                                   Seconds timeout) {
  check_timeout(timeout);
  if (rank < 0 || rank >= size) fail(Code::argument, "there is no rank {} among {}", rank, size);
  if (!device.is_cuda()) fail(Code::argument, "NCCL needs a GPU; on the CPU, use from_mpi");
  return Ranks::wrap(detail::join_nccl(id, rank, size, device, timeout));
}

Communicator Communicator::borrow(ncclComm* communicator, Seconds timeout,
                                  std::function<void()> abort) {
  check_timeout(timeout);
  if (communicator == nullptr) fail(Code::argument, "cannot borrow a null communicator");
  return Ranks::wrap(detail::borrow_nccl(communicator, timeout, std::move(abort)));
}

int Communicator::rank() const { return ranks_->rank; }
int Communicator::size() const { return ranks_->size; }
Device Communicator::device() const { return ranks_->device; }
bool Communicator::failed() const { return ranks_->failed(); }

}  // namespace runner
