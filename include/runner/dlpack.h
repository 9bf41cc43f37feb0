#pragma once

#include "runner/export.h"
#include "runner/tensor.h"

// Bring your own dlpack.h, of any version from 0.6 to 1.x, and include it before or after this.
struct DLManagedTensor;
struct DLManagedTensorVersioned;

// Nothing here copies or waits: ordering the producer's and the consumer's streams is up to the
// caller. Pinned host memory counts as the CPU's, and managed memory as its GPU's.
namespace runner {

/// Takes ownership, also if it throws: the deleter runs once, when the last copy of the result is
/// gone. A runner refuses to write a tensor that is flagged as read-only or as a copy.
RUNNER_API Tensor from_dlpack(DLManagedTensorVersioned* managed);
/// The same for the older struct, which has no flags, so the caller says what it knows.
RUNNER_API Tensor from_dlpack(DLManagedTensor* managed, bool read_only = false);

/// The result shares `tensor.owner()` until its deleter is called, which is the receiver's duty.
[[nodiscard]] RUNNER_API DLManagedTensorVersioned* to_dlpack(const Tensor& tensor);
/// The same as the older struct. It refuses a read-only tensor, since it could not say so.
[[nodiscard]] RUNNER_API DLManagedTensor* to_legacy_dlpack(const Tensor& tensor);

namespace detail {
RUNNER_API Tensor borrow_dlpack(const void* tensor);
}

/// Wraps the memory that a DLTensor describes, and owns nothing.
/// A template, since dlpack.h gives that struct no name by which to declare it.
template <class DlTensor>
  requires requires(DlTensor tensor) { tensor.byte_offset + tensor.dtype.lanes; }
Tensor borrow_dlpack(const DlTensor& tensor) {
  return detail::borrow_dlpack(&tensor);
}

}  // namespace runner
