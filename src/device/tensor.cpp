#include "runner/tensor.h"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "src/base/elements.h"
#include "src/base/format.h"
#include "src/base/loop.h"
#include "src/base/thread_pool.h"
#include "src/core/layout.h"
#include "src/device/gpu.h"
#include "src/device/host_memory.h"

namespace runner {
namespace {

constexpr std::int64_t chunk = 1024;

template <class Number>
void convert(const Tensor& to, const Tensor& from) {
  const Loop<2> loop = broadcast_loop<2>({&to.desc(), &from.desc()});
  const auto [to_step, from_step] = loop.inner_strides();
  ThreadPool().for_ranges(
      loop.count, 1,
      [&, to_stride = to_step, from_stride = from_step](std::int64_t at, std::int64_t end,
                                                        int /*worker*/) {
        std::array<Number, chunk> values;
        for (std::int64_t count = 0; at < end; at += count) {
          count = std::min({chunk, end - at, loop.inner_size() - at % loop.inner_size()});
          const auto offsets = loop.offsets(at);
          load_elements(from.data(), from.dtype(), offsets[1], from_stride, count, values.data());
          store_elements(to.data(), to.dtype(), offsets[0], to_stride, count, values.data());
        }
      });
}

}  // namespace

Tensor Tensor::borrow(void* data, const TensorDesc& desc, Device device,
                      std::shared_ptr<void> owner) {
  Tensor tensor;
  tensor.desc_ = TensorDesc(desc.dtype, desc.shape, desc.strides);
  if (data == nullptr && desc.numel() != 0) {
    fail(Code::argument, "cannot borrow {} at a null address", desc);
  }
  tensor.desc_.alignment = alignment_of(reinterpret_cast<std::uintptr_t>(data));
  tensor.data_ = data;
  tensor.device_ = device;
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::host(DType dtype, const Shape& shape) {
  const TensorDesc desc(dtype, shape);
  const std::shared_ptr<void> memory = allocate_host(desc.bytes());
  return borrow(memory.get(), desc, Device::cpu(), memory);
}

Tensor Tensor::from_bytes(DType dtype, const Shape& shape, std::span<const std::byte> bytes) {
  const TensorDesc desc(dtype, shape);
  if (bytes.size() != desc.bytes()) {
    fail(Code::shape, "{} holds {} values, but {} were given", desc, desc.numel(),
         bytes.size() / size_of(dtype));
  }
  Tensor tensor = host(dtype, shape);
  if (!bytes.empty()) std::memcpy(tensor.data(), bytes.data(), bytes.size());
  return tensor;
}

Tensor Tensor::view(const TensorDesc& desc, std::size_t byte_offset) const {
  if (byte_offset > bytes() || desc.bytes() > bytes() - byte_offset) {
    fail(Code::shape, "a view {} from byte {} does not fit in {}", desc, byte_offset, desc_);
  }
  return borrow(data_ == nullptr ? nullptr : static_cast<char*>(data_) + byte_offset, desc, device_,
                owner_);
}

Tensor Tensor::cpu(DType dtype) const {
  if (numel() == 0) return host(dtype, shape());
  if (data_ == nullptr) fail(Code::argument, "{} is only a descriptor, and has no values", desc_);
  if (device_.is_cuda()) {
    const std::shared_ptr<void> memory = allocate_host(bytes());
    const gpu::DeviceGuard guard(device_);
    gpu::copy(memory.get(), data_, bytes(), nullptr);
    gpu::synchronize(nullptr);
    return borrow(memory.get(), desc_, Device::cpu(), memory).cpu(dtype);
  }
  if (dtype == desc_.dtype && desc_.is_contiguous() && desc_.alignment >= size_of(dtype)) {
    return *this;
  }
  Tensor result = host(dtype, shape());
  if (is_floating(desc_.dtype)) {
    convert<float>(result, *this);
  } else {
    convert<std::int64_t>(result, *this);
  }
  return result;
}

void copy(const Tensor& to, const Tensor& from, Stream stream) {
  if (to.dtype() != from.dtype() || to.shape() != from.shape() || !to.desc().is_contiguous() ||
      !from.desc().is_contiguous()) {
    fail(to.dtype() != from.dtype() ? Code::dtype : Code::shape,
         "cannot copy {} to {}: both must be contiguous, with one dtype and shape", from.desc(),
         to.desc());
  }
  if (to.numel() == 0) return;
  if (to.data() == nullptr || from.data() == nullptr) {
    fail(Code::argument, "cannot copy {}: a tensor is only a descriptor", to.desc());
  }
  if (!to.device().is_cuda() && !from.device().is_cuda()) {
    std::memmove(to.data(), from.data(), to.bytes());
    return;
  }
  const gpu::DeviceGuard guard(to.device().is_cuda() ? to.device() : from.device());
  gpu::copy(to.data(), from.data(), to.bytes(), stream);
  // CUDA stages pageable memory before it returns, but reads pinned memory later.
  if (!to.device().is_cuda() || (!from.device().is_cuda() && gpu::is_pinned(from.data()))) {
    gpu::synchronize(stream);
  }
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) {
    fail(Code::shape, "cannot compare {} with {}", actual.desc(), expected.desc());
  }
  double difference = 0;
  double reference = 0;
  const auto accumulate = [&](const auto& got, const auto& wanted) {
    for (std::size_t i = 0; i < got.size(); ++i) {
      const auto want = static_cast<double>(wanted[i]);
      const double gap = static_cast<double>(got[i]) - want;
      if (got[i] != wanted[i]) difference += gap * gap;
      if (!std::isinf(want)) reference += want * want;
    }
  };
  if (is_floating(actual.dtype()) || is_floating(expected.dtype())) {
    accumulate(actual.to_vector<float>(), expected.to_vector<float>());
  } else {
    accumulate(actual.to_vector<std::int64_t>(), expected.to_vector<std::int64_t>());
  }
  if (std::isnan(difference)) return std::numeric_limits<double>::infinity();
  return difference == 0 ? 0 : std::sqrt(difference / reference);
}

}  // namespace runner
