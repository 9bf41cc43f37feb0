#include "runner/dlpack.h"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>

#include "src/base/format.h"
#include "src/device/read_only.h"

namespace runner {
namespace {

/// In DType's order.
constexpr std::array<DLDataType, 9> elements{{{kDLFloat, 32, 1},
                                              {kDLFloat, 16, 1},
                                              {kDLBfloat, 16, 1},
                                              {kDLFloat8_e4m3fn, 8, 1},
                                              {kDLInt, 8, 1},
                                              {kDLUInt, 8, 1},
                                              {kDLInt, 32, 1},
                                              {kDLInt, 64, 1},
                                              {kDLBool, 8, 1}}};

std::string name_of(DLDataType element) {
  const int bits = element.bits;
  const std::string name =
      element.code == kDLInt     ? text("int{}", bits)
      : element.code == kDLUInt  ? text("uint{}", bits)
      : element.code == kDLFloat ? text("float{}", bits)
      : element.code == kDLComplex
          ? text("complex{}", bits)
          : text("with code {} and {} bits", static_cast<int>(element.code), bits);
  return element.lanes == 1 ? name : text("{} in {} lanes", name, element.lanes);
}

DType dtype_from(DLDataType element) {
  const auto* found = std::ranges::find_if(elements, [&](DLDataType own) {
    return own.code == element.code && own.bits == element.bits && own.lanes == element.lanes;
  });
  if (found == elements.end()) {
    fail(
        Code::dtype,
        "the DLPack type {} is not supported; use f32, f16, bf16, f8e4m3, i8, u8, i32, i64 or bool",
        name_of(element));
  }
  return static_cast<DType>(found - elements.begin());
}

Device device_of(const DLTensor& array) {
  const auto [type, index] = array.device;
  if (type == kDLCPU || type == kDLCUDAHost) return Device::cpu();
  if (type != kDLCUDA && type != kDLCUDAManaged) {
    fail(Code::unsupported, "the DLPack device type {} is neither the CPU nor CUDA",
         static_cast<int>(type));
  }
  if (index < 0) fail(Code::argument, "a DLPack tensor is on GPU {}", index);
  return Device::cuda(index);
}

TensorDesc desc_of(const DLTensor& array) {
  if (array.ndim < 0 || (array.ndim > 0 && array.shape == nullptr)) {
    fail(Code::argument, "a DLPack tensor of rank {} has no shape", array.ndim);
  }
  const auto rank = static_cast<std::size_t>(array.ndim);
  const TensorDesc plain(dtype_from(array.dtype), Shape(std::span(array.shape, rank)));
  if (array.strides == nullptr || plain.numel() == 0) return plain;
  // A stride that is never taken may hold anything.
  Strides strides = plain.strides;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (plain.shape[axis] > 1) strides[axis] = array.strides[axis];
  }
  return {plain.dtype, plain.shape, strides};
}

Tensor wrap(const DLTensor& array, std::shared_ptr<void> owner) {
  void* data = array.data == nullptr ? nullptr : static_cast<char*>(array.data) + array.byte_offset;
  return Tensor::borrow(data, desc_of(array), device_of(array), std::move(owner));
}

template <class Managed>
std::shared_ptr<Managed> own(Managed* managed) {
  if (managed == nullptr) fail(Code::argument, "the DLPack tensor is null");
  return {managed, [](Managed* done) {
            if (done->deleter != nullptr) done->deleter(done);
          }};
}

template <class Managed>
Managed* share(const Tensor& tensor) {
  if (tensor.data() == nullptr && tensor.numel() != 0) {
    fail(Code::argument, "{} is only a descriptor", tensor.desc());
  }
  struct Shared {
    Tensor tensor;
    Managed managed{};  // NOLINT(bugprone-invalid-enum-default-initialization): set below.
  };
  auto* shared = new Shared{tensor};
  Managed& managed = shared->managed;
  managed.manager_ctx = shared;
  managed.deleter = [](Managed* done) { delete static_cast<Shared*>(done->manager_ctx); };
  managed.dl_tensor = {
      .data = tensor.data(),
      .device = {tensor.device().is_cuda() ? kDLCUDA : kDLCPU, tensor.device().index},
      .ndim = static_cast<std::int32_t>(tensor.desc().rank()),
      .dtype = elements.at(static_cast<std::size_t>(tensor.dtype())),
      .shape = const_cast<std::int64_t*>(shared->tensor.shape().begin()),
      .strides = const_cast<std::int64_t*>(shared->tensor.strides().begin()),
      .byte_offset = 0};
  return &managed;
}

}  // namespace

Tensor from_dlpack(DLManagedTensorVersioned* managed) {
  const auto owner = own(managed);
  if (owner->version.major != DLPACK_MAJOR_VERSION) {
    fail(Code::unsupported, "DLPack {}.{} is not supported; this version reads {}.x",
         owner->version.major, owner->version.minor, DLPACK_MAJOR_VERSION);
  }
  // What is written to a copy would never reach the producer's array.
  const bool read_only =
      (owner->flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)) != 0;
  return wrap(owner->dl_tensor, read_only ? mark_read_only(owner) : owner);
}

Tensor from_dlpack(DLManagedTensor* managed, bool read_only) {
  const auto owner = own(managed);
  return wrap(owner->dl_tensor, read_only ? mark_read_only(owner) : owner);
}

DLManagedTensorVersioned* to_dlpack(const Tensor& tensor) {
  auto* managed = share<DLManagedTensorVersioned>(tensor);
  managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  managed->flags = is_read_only(tensor) ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
  return managed;
}

DLManagedTensor* to_legacy_dlpack(const Tensor& tensor) {
  if (is_read_only(tensor)) {
    fail(Code::argument, "{} is read-only, which only a versioned DLPack tensor can say",
         tensor.desc());
  }
  return share<DLManagedTensor>(tensor);
}

Tensor detail::borrow_dlpack(const void* tensor) {
  return wrap(*static_cast<const DLTensor*>(tensor), nullptr);
}

}  // namespace runner
