#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "src/base/elements.h"
#include "src/base/loop.h"
#include "src/kernels/common/parameters.h"
#include "src/kernels/services.h"

// The CPU kernels take any strides, read rows into floats, and write rows back.
namespace runner::cpu {

/// Completes `def` as the reference kernel for an op.
inline KernelDef reference(std::string_view op, KernelDef def) {
  def.name = "cpu." + std::string(op);
  def.op = op;
  def.backend = Backend::cpu;
  def.priority = 0;
  def.supports = any_strides;
  return def;
}

/// The scratch size for `floats` values per worker, and one worker's part of that scratch.
inline std::size_t worker_scratch(std::int64_t floats) {
  return ThreadPool::workers() * floats * sizeof(float);
}
inline float* worker_part(void* scratch, std::int64_t floats, int worker) {
  return static_cast<float*>(scratch) + worker * floats;
}

/// Calls `body(index, worker)` for each index below `count`, on the context's threads.
template <class Body>
void for_each(const Arguments& arguments, std::int64_t count, std::int64_t cost, const Body& body) {
  arguments.problem.services->pool.for_ranges(
      count, cost, [&](std::int64_t begin, std::int64_t end, int worker) {
        for (std::int64_t index = begin; index < end; ++index) body(index, worker);
      });
}

/// Keeps many partial sums, so that the compiler can vectorise and rounding errors stay small.
inline float dot(const float* a, const float* b, std::int64_t count) {
  constexpr std::int64_t lanes = 32;
  std::array<float, lanes> sums{};
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    for (std::int64_t lane = 0; lane < lanes; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  for (; i < count; ++i) sums[i % lanes] += a[i] * b[i];
  for (std::int64_t half = lanes / 2; half > 0; half /= 2) {
    for (std::int64_t lane = 0; lane < half; ++lane) sums[lane] += sums[lane + half];
  }
  return sums[0];
}

/// `count` values of an input as floats: in place if they are contiguous f32, and else in `buffer`.
inline const float* floats(const Arguments& arguments, std::size_t input, std::int64_t offset,
                           std::int64_t stride, std::int64_t count, float* buffer) {
  const DType dtype = arguments.problem.inputs[input].dtype;
  if (dtype == DType::f32 && stride == 1 && count > 0)
    return arguments.input<float>(input) + offset;
  load_elements(arguments.inputs[input], dtype, offset, stride, count, buffer);
  return buffer;
}

inline std::int64_t integer(const Arguments& arguments, std::size_t input, std::int64_t offset) {
  return load_element<std::int64_t>(arguments.inputs[input], arguments.problem.inputs[input].dtype,
                                    offset);
}

/// Copies `count` elements bit for bit. Offsets and strides count elements of `bytes` bytes.
inline void copy_elements(void* to, std::int64_t to_offset, std::int64_t to_stride,
                          const void* from, std::int64_t from_offset, std::int64_t from_stride,
                          std::int64_t count, std::size_t bytes) {
  for (std::int64_t i = 0; i < count; ++i) {
    std::memcpy(static_cast<char*>(to) + (to_offset + i * to_stride) * bytes,
                static_cast<const char*>(from) + (from_offset + i * from_stride) * bytes, bytes);
  }
}

}  // namespace runner::cpu
