#include "src/device/mpi_ranks.h"

#include <dlfcn.h>

#include <cstring>
#include <filesystem>
#include <mutex>
#include <tuple>

#include "src/base/format.h"
#include "src/device/shared_library.h"

namespace runner::detail {
namespace {

std::unique_ptr<MpiWorld> open_world(Ranks::Seconds timeout) {
  if (!build_info().mpi) fail(Code::library, "this build of opsrunner has no MPI support");
  Dl_info self{};
  dladdr(reinterpret_cast<const void*>(&open_world), &self);
  const SharedLibrary module(
      "MPI", std::filesystem::path(self.dli_fname).replace_filename("libopsrunner_mpi.so"));
  const auto open =
      reinterpret_cast<decltype(&opsrunner_mpi_world)>(module.symbol("opsrunner_mpi_world"));
  try {
    return std::unique_ptr<MpiWorld>(open(timeout.count()));
  } catch (const std::runtime_error& error) {
    fail(Code::rank, "joining the other ranks: {}", error.what());
  }
}

}  // namespace

MpiRanks::MpiRanks(Seconds limit) : MpiRanks(open_world(limit), limit) {}

MpiRanks::MpiRanks(std::unique_ptr<MpiWorld>&& world, Seconds limit)
    : Ranks(world->rank(), world->size(), Device::cpu(), limit), world_(std::move(world)) {}

void MpiRanks::gather(const void* own, std::size_t bytes,
                      const std::function<void(const std::byte*)>& use) {
  const std::scoped_lock lock(mutex_);
  require_sound();
  all_->resize(std::max(all_->size(), size * bytes));
  std::memcpy(all_->data() + rank * bytes, own, bytes);
  try {
    world_->exchange(all_->data(), bytes);
  } catch (const std::runtime_error& error) {
    give_up(error.what());
  }
  use(all_->data());
}

// A send cannot be called back, so its buffer must stay.
void MpiRanks::abandon() noexcept { std::ignore = all_.release(); }

}  // namespace runner::detail
