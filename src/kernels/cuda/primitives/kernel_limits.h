#pragma once

#include <vector_types.h>

#include <cstddef>

// What the current GPU, under any cap, allows a kernel.
namespace runner::cuda {

/// The largest portable thread-block cluster.
inline constexpr int max_cluster_blocks = 8;

/// Loads a kernel, and raises its limit on dynamic shared memory, which all threads and contexts
/// share. Throws Code::unsupported if the GPU has less.
void load_kernel(const void* kernel, std::size_t shared_bytes);

/// The most blocks of a loaded kernel that fit in a cluster. That is 1 before sm_90, and may be
/// under `max_cluster_blocks` on a small GPU or a MIG slice.
int largest_cluster(const void* kernel, dim3 threads, std::size_t shared_bytes = 0);

}  // namespace runner::cuda
