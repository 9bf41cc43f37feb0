#pragma once

#include <cstddef>

namespace runner {

/// What libopsrunner_mpi.so gives the library. It is a module of its own so that nothing else
/// links MPI, whose handles differ from one implementation to the next. Its failures are
/// std::runtime_error.
class MpiWorld {
 public:
  virtual ~MpiWorld() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;
  /// `all` has `bytes` for each rank. Sends this rank's to the others, and fills in theirs. After
  /// a failure MPI may touch `all` at any time, so it must never be freed.
  virtual void exchange(std::byte* all, std::size_t bytes) = 0;
};

/// A private copy of MPI_COMM_WORLD, in which no wait lasts longer than `seconds`.
extern "C" __attribute__((visibility("default"))) MpiWorld* opsrunner_mpi_world(double seconds);

}  // namespace runner
