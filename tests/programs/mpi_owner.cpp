// One rank of a host that initialises and finalises MPI itself: test_mpi_owner SCENARIO, on two
// ranks. It prints "ok" once it has joined the other.
#include <mpi.h>

#include <iostream>

#include "runner/runner.h"
#include "src/base/format.h"

namespace runner::test {
namespace {

Communicator join(int seconds = 120) {
  return Communicator::from_mpi(Backend::cpu, std::chrono::seconds(seconds));
}

int send_stop(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*state*/) {
  return MPI_Send(nullptr, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
}

/// Rank 1 ends only when rank 0 tells it to, from within MPI_Finalize.
void stop_through_a_hook(int rank) {
  if (rank == 0) {
    int key = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, send_stop, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
  }
  join();
  if (rank == 1) MPI_Recv(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/// Rank 1 comes only when rank 0 has given up. Then both try again.
void join_twice(int rank) {
  MPI_Comm own = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &own);
  if (rank == 1) MPI_Barrier(own);
  try {
    join(1);
  } catch (const Error& error) {
    std::cout << text("{}: {}\n", rank, error.what()) << std::flush;
  }
  if (rank == 0) MPI_Barrier(own);
  MPI_Barrier(own);
  join();
}

}  // namespace
}  // namespace runner::test

int main(int count, char** words) try {
  if (count < 2) return 2;
  const std::string_view scenario = words[1];
  int level = 0;
  int rank = 0;
  const bool owns_mpi = scenario != "leaves_it";
  if (owns_mpi) {
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  }
  if (scenario == "hook") {
    runner::test::stop_through_a_hook(rank);
  } else if (scenario == "retry") {
    runner::test::join_twice(rank);
  } else {
    rank = runner::test::join().rank();
  }
  std::cout << runner::text("{}: ok\n", rank) << std::flush;
  return owns_mpi ? MPI_Finalize() : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
