#pragma once

// The parts of CCCL's cuda::ptx that we use. All of <cuda/ptx> would add half a second to each
// compilation, for each architecture.
#include <cuda/__ptx/instructions/barrier_cluster.h>
#include <cuda/__ptx/instructions/cp_async_bulk_commit_group.h>
#include <cuda/__ptx/instructions/cp_async_bulk_tensor.h>
#include <cuda/__ptx/instructions/cp_async_bulk_wait_group.h>
#include <cuda/__ptx/instructions/fence.h>
#include <cuda/__ptx/instructions/mbarrier_arrive.h>
#include <cuda/__ptx/instructions/mbarrier_init.h>
#include <cuda/__ptx/instructions/mbarrier_wait.h>

namespace runner::cuda {

namespace ptx = ::cuda::ptx;

}  // namespace runner::cuda
