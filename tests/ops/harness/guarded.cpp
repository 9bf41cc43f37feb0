#include "ops/harness/guarded.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "src/base/format.h"

#if RUNNER_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace runner::test {
namespace {

#if RUNNER_WITH_CUDA
void check(cudaError_t status) {
  if (status != cudaSuccess) fail(Code::device, "{}", cudaGetErrorString(status));
}
#endif

// Not from a context, which is free to round a size up.
std::shared_ptr<void> allocate([[maybe_unused]] Device device, std::size_t bytes) {
#if RUNNER_WITH_CUDA
  if (device.is_cuda()) {
    void* data = nullptr;
    check(cudaMalloc(&data, bytes));
    return {data, cudaFree};
  }
#endif
  constexpr std::align_val_t alignment{256};
  return {::operator new(bytes, alignment), [](void* data) { ::operator delete(data, alignment); }};
}

void transfer([[maybe_unused]] Device device, void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
#if RUNNER_WITH_CUDA
  if (device.is_cuda()) {
    check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
    // An upload may still be under way, and the kernels' stream does not wait for it.
    check(cudaDeviceSynchronize());
    return;
  }
#endif
  std::memcpy(to, from, bytes);
}

}  // namespace

GuardedTensor::GuardedTensor(Device device, DType dtype, const Sizes& shape, const Layout& layout,
                             Poison poison, std::size_t guard_bytes)
    : start_(guard_bytes + layout.offset * size_of(dtype)) {
  const TensorDesc desc = layout.describe(dtype, shape);
  const std::size_t bytes = start_ + desc.bytes() + guard_bytes;
  initial_.resize(bytes);
  if (bytes > 0) std::memcpy(initial_.data(), &poison, std::min(bytes, sizeof poison));
  for (std::size_t done = sizeof poison; done < bytes; done *= 2) {
    std::memcpy(&initial_[done], initial_.data(), std::min(done, bytes - done));
  }
  memory_ = allocate(device, bytes);
  tensor_ = Tensor::borrow(static_cast<std::byte*>(memory_.get()) + start_, desc, device, memory_);
}

void GuardedTensor::assign(const Array& values) {
  values.store(initial_.data() + start_, places());
}

void GuardedTensor::reset() const {
  transfer(tensor_.device(), memory_.get(), initial_.data(), initial_.size());
}

std::string GuardedTensor::check_unchanged() const { return first_change(download()); }

std::string GuardedTensor::check_guards() const {
  Bytes now = download();
  std::copy_n(initial_.data() + start_, tensor_.bytes(), now.data() + start_);
  return first_change(now);
}

std::string GuardedTensor::read(Array& values) const {
  Bytes now = download();
  const Sizes elements = places();
  values = Array(tensor_.dtype(), {tensor_.shape().begin(), tensor_.shape().end()});
  values.load(now.data() + start_, elements);
  const std::size_t width = size_of(tensor_.dtype());
  for (const Index place : elements) {
    std::memcpy(&now[start_ + place * width], &initial_[start_ + place * width], width);
  }
  return first_change(now);
}

GuardedTensor::Bytes GuardedTensor::download() const {
  Bytes now(initial_.size());
  transfer(tensor_.device(), now.data(), memory_.get(), now.size());
  return now;
}

Sizes GuardedTensor::places() const {
  return offsets({tensor_.shape().begin(), tensor_.shape().end()},
                 {tensor_.strides().begin(), tensor_.strides().end()});
}

std::string GuardedTensor::first_change(const Bytes& now) const {
  if (now.empty() || std::memcmp(now.data(), initial_.data(), now.size()) == 0) return {};
  const Index place = std::ranges::mismatch(now, initial_).in1 - now.begin();
  return text("stray write at byte {} of a tensor that spans {}",
              place - static_cast<Index>(start_), tensor_.bytes());
}

std::string lasting_error([[maybe_unused]] Device device) {
#if RUNNER_WITH_CUDA
  if (device.is_cuda()) {
    const cudaError_t status = cudaDeviceSynchronize();
    if (status != cudaSuccess) return cudaGetErrorString(status);
  }
#endif
  return {};
}

}  // namespace runner::test
