#include "runner/dlpack.h"

#include <algorithm>
#include <array>

#include "src/base/format.h"
#include "src/device/read_only.h"
#include "src/formats/dlpack_abi.h"

namespace runner {
namespace {

using dl::Number;

/// In DType's order.
constexpr std::array<dl::Element, 9> elements{{{Number::ieee_float, 32},
                                               {Number::ieee_float, 16},
                                               {Number::bfloat, 16},
                                               {Number::float8_e4m3fn, 8},
                                               {Number::signed_integer, 8},
                                               {Number::unsigned_integer, 8},
                                               {Number::signed_integer, 32},
                                               {Number::signed_integer, 64},
                                               {Number::boolean, 8}}};

std::string name_of(dl::Element element) {
  const int bits = element.bits;
  const std::string name =
      element.number == Number::signed_integer     ? text("int{}", bits)
      : element.number == Number::unsigned_integer ? text("uint{}", bits)
      : element.number == Number::ieee_float       ? text("float{}", bits)
      : element.number == Number::complex
          ? text("complex{}", bits)
          : text("with code {} and {} bits", static_cast<int>(element.number), bits);
  return element.lanes == 1 ? name : text("{} in {} lanes", name, element.lanes);
}

DType dtype_from(dl::Element element) {
  const auto* found = std::find(elements.begin(), elements.end(), element);
  if (found == elements.end()) {
    fail(
        Code::dtype,
        "the DLPack type {} is not supported; use f32, f16, bf16, f8e4m3, i8, u8, i32, i64 or bool",
        name_of(element));
  }
  return static_cast<DType>(found - elements.begin());
}

Device device_of(const dl::Array& array) {
  if (array.memory == dl::Memory::cpu || array.memory == dl::Memory::cuda_pinned) {
    return Device::cpu();
  }
  if (array.memory != dl::Memory::cuda && array.memory != dl::Memory::cuda_managed) {
    fail(Code::unsupported, "the DLPack device type {} is neither the CPU nor CUDA",
         static_cast<int>(array.memory));
  }
  if (array.device_index < 0)
    fail(Code::argument, "a DLPack tensor is on GPU {}", array.device_index);
  return Device::cuda(array.device_index);
}

TensorDesc desc_of(const dl::Array& array) {
  if (array.rank < 0 || (array.rank > 0 && array.shape == nullptr)) {
    fail(Code::argument, "a DLPack tensor of rank {} has no shape", array.rank);
  }
  const auto rank = static_cast<std::size_t>(array.rank);
  const TensorDesc plain(dtype_from(array.element), Shape(std::span(array.shape, rank)));
  if (array.strides == nullptr || plain.numel() == 0) return plain;
  // A stride that is never taken may hold anything.
  Strides strides = plain.strides;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (plain.shape[axis] > 1) strides[axis] = array.strides[axis];
  }
  return {plain.dtype, plain.shape, strides};
}

Tensor wrap(const dl::Array& array, std::shared_ptr<void> owner) {
  void* data = array.data == nullptr ? nullptr : static_cast<char*>(array.data) + array.byte_offset;
  return Tensor::borrow(data, desc_of(array), device_of(array), std::move(owner));
}

template <class Managed>
std::shared_ptr<Managed> own(void* managed) {
  if (managed == nullptr) fail(Code::argument, "the DLPack tensor is null");
  return {static_cast<Managed*>(managed), [](Managed* done) {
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
    Managed managed{};
  };
  auto* shared = new Shared{tensor};
  Managed& managed = shared->managed;
  managed.context = shared;
  managed.deleter = [](Managed* done) { delete static_cast<Shared*>(done->context); };
  managed.array = {.data = tensor.data(),
                   .memory = tensor.device().is_cuda() ? dl::Memory::cuda : dl::Memory::cpu,
                   .device_index = tensor.device().index,
                   .rank = static_cast<std::int32_t>(tensor.desc().rank()),
                   .element = elements.at(static_cast<std::size_t>(tensor.dtype())),
                   .shape = shared->tensor.shape().begin(),
                   .strides = shared->tensor.strides().begin(),
                   .byte_offset = 0};
  return &managed;
}

}  // namespace

Tensor from_dlpack(DLManagedTensorVersioned* managed) {
  const auto owner = own<dl::Versioned>(managed);
  if (owner->major != dl::major_version) {
    fail(Code::unsupported, "DLPack {}.{} is not supported; this version reads {}.x", owner->major,
         owner->minor, dl::major_version);
  }
  // What is written to a copy would never reach the producer's array.
  const bool read_only = (owner->flags & (dl::flag_read_only | dl::flag_copied)) != 0;
  return wrap(owner->array, read_only ? mark_read_only(owner) : owner);
}

Tensor from_dlpack(DLManagedTensor* managed, bool read_only) {
  const auto owner = own<dl::Legacy>(managed);
  return wrap(owner->array, read_only ? mark_read_only(owner) : owner);
}

DLManagedTensorVersioned* to_dlpack(const Tensor& tensor) {
  auto* managed = share<dl::Versioned>(tensor);
  managed->major = dl::major_version;
  managed->minor = dl::minor_version;
  managed->flags = is_read_only(tensor) ? dl::flag_read_only : 0;
  return reinterpret_cast<DLManagedTensorVersioned*>(managed);
}

DLManagedTensor* to_legacy_dlpack(const Tensor& tensor) {
  if (is_read_only(tensor)) {
    fail(Code::argument, "{} is read-only, which only a versioned DLPack tensor can say",
         tensor.desc());
  }
  return reinterpret_cast<DLManagedTensor*>(share<dl::Legacy>(tensor));
}

Tensor detail::borrow_dlpack(const void* tensor) {
  return wrap(*static_cast<const dl::Array*>(tensor), nullptr);
}

}  // namespace runner
