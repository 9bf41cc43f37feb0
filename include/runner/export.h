#pragma once

/// Marks what the shared library exports. Everything else is hidden.
#define RUNNER_API __attribute__((visibility("default")))

#ifdef __CUDACC__
#define RUNNER_HOST_DEVICE __host__ __device__
#else
#define RUNNER_HOST_DEVICE
#endif
