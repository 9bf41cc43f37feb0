#include "src/kernels/cuda/primitives/cudnn_descriptor.h"

#include <algorithm>

#include "src/base/format.h"
#include "src/device/cuda/check.h"
#include "src/device/cuda/stubs.h"

RUNNER_STUB(cudnn, cudnnBackendCreateDescriptor)
RUNNER_STUB(cudnn, cudnnBackendDestroyDescriptor)
RUNNER_STUB(cudnn, cudnnBackendFinalize)
RUNNER_STUB(cudnn, cudnnBackendGetAttribute)
RUNNER_STUB(cudnn, cudnnBackendSetAttribute)
RUNNER_STUB(cudnn, cudnnGetErrorString)

namespace runner::cudnn {
namespace {

std::vector<cudnnBackendDescriptor_t> raw_handles(const std::vector<Descriptor>& descriptors) {
  std::vector<cudnnBackendDescriptor_t> raw(descriptors.size());
  std::ranges::transform(descriptors, raw.begin(), &Descriptor::raw);
  return raw;
}

}  // namespace

cudnnDataType_t data_type(DType dtype) {
  if (dtype == DType::f32) return CUDNN_DATA_FLOAT;
  return dtype == DType::f16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

void require(cudnnStatus_t status, const char* doing) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  gpu::raise_if_sticky(doing);
  // These failures are not about the case, so they must reach the user instead of declining it.
  const bool no_memory = status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                         status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  const bool broken = status == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED ||
                      status == CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH;
  if (no_memory || broken) {
    fail(no_memory ? Code::memory : Code::library, "cuDNN failed while {}: {}", doing,
         stub::cudnnGetErrorString(status));
  }
  fail(Code::unsupported, "cuDNN declined while {}: {}", doing, stub::cudnnGetErrorString(status));
}

void require_launched(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  gpu::raise_if_sticky("launching");
  fail(Code::device, "cuDNN failed while launching: {}", stub::cudnnGetErrorString(status));
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t made = nullptr;
  require(stub::cudnnBackendCreateDescriptor(type, &made), "making a descriptor");
  handle_.reset(made, [](cudnnBackendDescriptor_t handle) {
    if (!libraries_are_closing()) stub::cudnnBackendDestroyDescriptor(handle);
  });
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                            const void* values, std::size_t count) {
  require(
      stub::cudnnBackendSetAttribute(raw(), name, type, static_cast<std::int64_t>(count), values),
      "setting an attribute");
  return *this;
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name,
                            const std::vector<Descriptor>& parts) {
  for (const Descriptor& part : parts)
    children_.push_back(std::make_shared<const Descriptor>(part));
  return parts.empty() ? *this : set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raw_handles(parts));
}

Descriptor& Descriptor::finalize() {
  require(stub::cudnnBackendFinalize(raw()), "checking a descriptor");
  return *this;
}

std::size_t Descriptor::get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                            void* values, std::size_t most) const {
  std::int64_t count = 0;
  require(stub::cudnnBackendGetAttribute(raw(), name, type, static_cast<std::int64_t>(most), &count,
                                         values),
          "reading an attribute");
  return std::min(static_cast<std::size_t>(count), most);
}

std::vector<Descriptor> Descriptor::parts(cudnnBackendAttributeName_t name,
                                          cudnnBackendDescriptorType_t kind,
                                          std::size_t most) const {
  std::vector<Descriptor> made;
  made.reserve(most);
  while (made.size() < most) made.emplace_back(kind);
  const std::size_t count =
      get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raw_handles(made).data(), most);
  made.erase(made.begin() + static_cast<std::ptrdiff_t>(count), made.end());
  return made;
}

}  // namespace runner::cudnn
