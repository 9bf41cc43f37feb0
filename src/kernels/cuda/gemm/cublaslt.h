#pragma once

#include <cublasLt.h>

#include "src/base/format.h"
#include "src/device/cuda/check.h"
#include "src/device/cuda/stubs.h"

// The header's inline functions call the `_internal` ones to fill in descriptors that the caller
// owns. That lets a launch have its own descriptor without allocating.
RUNNER_STUB(cublaslt, cublasLtCreate)
RUNNER_STUB(cublaslt, cublasLtDestroy)
RUNNER_STUB(cublaslt, cublasLtGetStatusName)
RUNNER_STUB(cublaslt, cublasLtMatmul)
RUNNER_STUB(cublaslt, cublasLtMatmulAlgoCheck)
RUNNER_STUB(cublaslt, cublasLtMatmulAlgoConfigGetAttribute)
RUNNER_STUB(cublaslt, cublasLtMatmulAlgoGetHeuristic)
RUNNER_STUB(cublaslt, cublasLtMatmulDescInit_internal)
RUNNER_STUB(cublaslt, cublasLtMatmulDescSetAttribute)
RUNNER_STUB(cublaslt, cublasLtMatmulPreferenceInit_internal)
RUNNER_STUB(cublaslt, cublasLtMatmulPreferenceSetAttribute)
RUNNER_STUB(cublaslt, cublasLtMatrixLayoutInit_internal)
RUNNER_STUB(cublaslt, cublasLtMatrixLayoutSetAttribute)

namespace runner::cublas {

inline void check(cublasStatus_t status, const char* doing, Code code = Code::device) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  gpu::raise_if_sticky(doing);
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? Code::memory : code, "cuBLASLt failed while {}: {}",
       doing, stub::cublasLtGetStatusName(status));
}

/// A context's cuBLASLt handle. Threads may share it, since each call names its stream.
class Handle {
 public:
  Handle() {
    check(stub::cublasLtCreate(&handle_), "starting", Code::library);
    watch_for_exit();
  }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (!libraries_are_closing()) stub::cublasLtDestroy(handle_);
  }

  [[nodiscard]] cublasLtHandle_t get() const { return handle_; }

 private:
  cublasLtHandle_t handle_ = nullptr;
};

}  // namespace runner::cublas
