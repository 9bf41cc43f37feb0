#include "src/kernels/cuda/primitives/cudnn_handle.h"

#include "src/base/format.h"
#include "src/device/cuda/check.h"
#include "src/device/cuda/stubs.h"

RUNNER_STUB(cudnn, cudnnCreate)
RUNNER_STUB(cudnn, cudnnDestroy)
RUNNER_STUB(cudnn, cudnnGetErrorString)
RUNNER_STUB(cudnn, cudnnGetStream)
RUNNER_STUB(cudnn, cudnnSetStream)

namespace runner::cudnn {
namespace {

void check(cudnnStatus_t status, Code code, const char* doing) {
  if (status != CUDNN_STATUS_SUCCESS) {
    gpu::raise_if_sticky(doing);
    fail(code, "cuDNN failed while {}: {}", doing, stub::cudnnGetErrorString(status));
  }
}

}  // namespace

Handle::Scope::Scope(Handle& handle, Stream stream)
    : lock_(handle.mutex_), handle_(handle.handle_) {
  check(stub::cudnnGetStream(handle_, &previous_), Code::device, "reading its stream");
  check(stub::cudnnSetStream(handle_, stream), Code::device, "taking a stream");
}

Handle::Scope::~Scope() {
  if (lock_.owns_lock()) stub::cudnnSetStream(handle_, previous_);
}

Handle::Handle() {
  // cuDNN loads its sub-libraries here, so a failure usually means a broken installation.
  check(stub::cudnnCreate(&handle_), Code::library, "starting");
  watch_for_exit();
}

Handle::~Handle() {
  if (!libraries_are_closing()) stub::cudnnDestroy(handle_);
}

}  // namespace runner::cudnn
