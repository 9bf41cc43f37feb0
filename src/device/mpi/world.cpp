#include "src/device/mpi/world.h"

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <sstream>
#include <stdexcept>
#include <thread>
#include <vector>

namespace runner {
namespace {

/// MPI counts in int.
constexpr std::size_t most_bytes = 1 << 30;

std::atomic<bool> any_failed = false;
/// A child of fork inherits its parent's connections, but is no rank.
const pid_t rank_process = getpid();

[[noreturn]] void refuse(const std::string& why) {
  any_failed = true;
  throw std::runtime_error(why);
}

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> words{};
  int length = 0;
  MPI_Error_string(status, words.data(), &length);
  refuse("MPI failed: " + std::string(words.data(), length));
}

bool is_usable() {
  if (getpid() != rank_process) return false;
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized == 0;
}

void require_usable() {
  if (is_usable()) return;
  refuse(getpid() == rank_process ? "MPI has been finalised" : "a child of fork cannot use MPI");
}

/// Finalising waits for all ranks, so a process that is failing leaves without. mpirun then ends
/// the others.
void finalize(int status, void* /*argument*/) {
  if (status == 0 && !any_failed && is_usable()) MPI_Finalize();
}

/// Returns whether it was this module that initialised MPI, and not the host.
bool initialize() {
  require_usable();
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  static bool is_ours = false;
  int initialized = 0;
  MPI_Initialized(&initialized);
  if (initialized != 0) return is_ours;
  int level = 0;
  check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level));
  on_exit(finalize, nullptr);
  is_ours = true;
  return true;
}

/// MPI_Finalize calls this first, whoever calls that. Open MPI's mpirun may crash, or hang for
/// good, if it has to kill a rank that has gone further, so no rank does until all are here. There
/// is no timeout, since the others may have work of their own to finish.
int await_all_ranks(MPI_Comm /*self*/, int /*key*/, void* communicator, void* /*state*/) {
  MPI_Request request = MPI_REQUEST_NULL;
  int status = MPI_Ibarrier(*static_cast<MPI_Comm*>(communicator), &request);
  for (int done = 0; status == MPI_SUCCESS && done == 0;) {
    // A blocking barrier would keep a core busy.
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    status = MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  }
  return status;
}

class World final : public MpiWorld {
 public:
  explicit World(double seconds) : timeout_(seconds) {
    const bool owns_mpi = initialize();
    check(MPI_Comm_rank(MPI_COMM_WORLD, &rank_));
    check(MPI_Comm_size(MPI_COMM_WORLD, &size_));
    // MPI fills it in later, perhaps after a failure, so it is not freed then.
    world_ = new MPI_Comm;
    check(MPI_Comm_idup(MPI_COMM_WORLD, world_, expect(-1)));
    wait();
    check(MPI_Comm_set_errhandler(*world_, MPI_ERRORS_RETURN));
    // A host that has initialised MPI may have hooks in MPI_Finalize, behind ours, that other ranks
    // wait for.
    if (holds_for_all(owns_mpi)) finalize_together();
  }
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World() override {
    if (serves_finalize_) return;
    if (requests_.empty() && is_usable()) MPI_Comm_free(world_);
    delete world_;
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }

  // From each to each, since a collective could not tell who is missing.
  void exchange(std::byte* all, std::size_t bytes) override {
    require_usable();
    for (std::size_t done = 0; done < bytes; done += most_bytes) {
      const auto count = static_cast<int>(std::min(bytes - done, most_bytes));
      const auto part = [&](int owner) { return all + owner * bytes + done; };
      for (int other = 0; other < size_; ++other) {
        if (other == rank_) continue;
        check(MPI_Irecv(part(other), count, MPI_BYTE, other, 0, *world_, expect(other)));
        check(MPI_Isend(part(rank_), count, MPI_BYTE, other, 0, *world_, expect(other)));
      }
    }
    wait();
  }

 private:
  struct Request {
    MPI_Request handle = MPI_REQUEST_NULL;
    int other = -1;  ///< -1 for all of them.
  };

  MPI_Request* expect(int other) { return &requests_.emplace_back(Request{.other = other}).handle; }

  bool holds_for_all(bool own) {
    auto* votes = new std::vector<std::byte>(size_, std::byte{own});  // It outlives a failure.
    exchange(votes->data(), 1);
    const bool all = std::ranges::count(*votes, std::byte{0}) == 0;
    delete votes;
    return all;
  }

  /// The first World of a process leaves its communicator to the barrier.
  void finalize_together() {
    static std::atomic_flag is_arranged;
    if (is_arranged.test_and_set()) return;
    int key = MPI_KEYVAL_INVALID;
    check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, await_all_ranks, &key, nullptr));
    check(MPI_Comm_set_attr(MPI_COMM_SELF, key, static_cast<void*>(world_)));
    serves_finalize_ = true;
  }

  void wait() {
    using namespace std::chrono_literals;
    const auto start = std::chrono::steady_clock::now();
    for (Request& request : requests_) {
      for (int done = 0; check(MPI_Test(&request.handle, &done, MPI_STATUS_IGNORE)), done == 0;) {
        const auto waited = std::chrono::steady_clock::now() - start;
        if (waited > timeout_) {
          std::ostringstream why;
          why << (request.other < 0 ? "a rank" : "rank " + std::to_string(request.other))
              << " has not answered within " << timeout_.count() << " s";
          refuse(why.str());
        }
        // Ranks may outnumber the cores.
        if (waited > 200us) std::this_thread::sleep_for(50us);
      }
    }
    requests_.clear();
  }

  std::chrono::duration<double> timeout_;
  int rank_ = 0;
  int size_ = 0;
  MPI_Comm* world_ = nullptr;
  bool serves_finalize_ = false;
  std::vector<Request> requests_;
};

}  // namespace

MpiWorld* opsrunner_mpi_world(double seconds) { return new World(seconds); }

}  // namespace runner
