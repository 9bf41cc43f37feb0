#pragma once

#include "src/kernels/cuda/jit/packs.cuh"

// How a generated kernel holds and reduces rows. A team of `lanes` threads has each row in its
// registers, and a block has one or several teams.
namespace runner::jit {

/// A row of `width` elements is cut into `segments`, and each of those into vectors, which go to
/// the lanes in turn. With two segments, a thread has both elements of each pair of a rotary
/// embedding.
template <int width, int vector, int segments, int segment_packs, int lanes, int block>
struct RowLayout {
  static constexpr int packs = segments * segment_packs;
  static constexpr int count = packs * vector;  ///< The elements that a thread has.

  static __device__ unsigned row() { return blockIdx.x * (block / lanes) + threadIdx.x / lanes; }
  static __device__ int lane() { return threadIdx.x % lanes; }

  static __device__ int in_segment(int pack) {
    return (pack % segment_packs * lanes + lane()) * vector;
  }
  static __device__ int column(int pack) {
    return pack / segment_packs * (width / segments) + in_segment(pack);
  }
  static __device__ bool has(int pack) {
    return (pack % segment_packs + 1) * lanes * vector <= width / segments ||
           in_segment(pack) < width / segments;
  }

  /// The thread's part of a row of an input. It is not unpacked until an element is used.
  template <DType dtype, int length>
  struct Loaded {
    /// A Pack has at least one word.
    static constexpr int held = length == 1 ? 4 : length;
    Pack<dtype, held> parts[packs];

    __device__ auto operator[](int e) { return parts[e / length][e % length]; }
  };

  /// With `divisor` 2, the input has one entry for each two adjacent elements. With `repeats`, it
  /// has one segment, which serves for both.
  template <DType dtype, int divisor = 1, bool repeats = false>
  static __device__ auto load(const Walk& walk, unsigned row) {
    const auto* start = static_cast<const Bits<dtype>*>(walk.data) + offset_of(walk, row);
    Loaded<dtype, vector / divisor> loaded;
#pragma unroll
    for (int pack = 0; pack < packs; ++pack) {
      auto& part = loaded.parts[pack];
      const auto* own = start + (repeats ? in_segment(pack) : column(pack)) / divisor;
      part = {};
      if (repeats && pack >= segment_packs) {
        part = loaded.parts[pack - segment_packs];
      } else if (vector > 1) {
        if (has(pack)) part = *reinterpret_cast<const Pack<dtype, decltype(loaded)::held>*>(own);
      } else if (has(pack)) {
        part.word(0) = *own;
        if constexpr (size_of(dtype) == 8) part.word(1) = *own >> 32;
      }
    }
    return loaded;
  }

  template <DType dtype, class Number>
  static __device__ void store(void* output, unsigned row, const Number (&values)[count]) {
    auto* start = static_cast<Bits<dtype>*>(output) + std::uint64_t{row} * width;
#pragma unroll
    for (int pack = 0; pack < packs; ++pack) {
      if (!has(pack)) continue;
      if constexpr (vector == 1) {
        start[column(pack)] = bits_of<dtype>(values[pack]);
      } else {
        Pack<dtype, vector> part{};
#pragma unroll
        for (int e = 0; e < vector; e += 2) {
          const Number* pair = values + pack * vector + e;
          if constexpr (dtype == DType::f16 || dtype == DType::bf16) {
            part.word(e / 2) = pair_of<dtype>(pair[0], pair[1]);
          } else {
            part.push(bits_of<dtype>(pair[0]));
            part.push(bits_of<dtype>(pair[1]));
          }
        }
        *reinterpret_cast<Pack<dtype, vector>*>(start + column(pack)) = part;
      }
    }
  }

  /// Combines `term(e)` over the row. Every thread of the team gets the result.
  template <class Combine, class Term>
  static __device__ float reduce(float identity, Combine combine, Term term) {
    float value = identity;
#pragma unroll
    for (int pack = 0; pack < packs; ++pack) {
      float part = term(pack * vector);
#pragma unroll
      for (int e = 1; e < vector; ++e) part = combine(part, term(pack * vector + e));
      if (has(pack)) value = combine(value, part);
    }
#pragma unroll
    for (int distance = (lanes < 32 ? lanes : 32) / 2; distance > 0; distance /= 2)
      value = combine(value, __shfl_xor_sync(0xffffffffU, value, distance));
    if constexpr (lanes > 32) {
      // Each call has a `term` of its own type, and so its own array.
      __shared__ float of_warps[block / 32];
      if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
      __syncthreads();
      const float* team = of_warps + threadIdx.x / lanes * (lanes / 32);
      value = team[0];
#pragma unroll
      for (int warp = 1; warp < lanes / 32; ++warp) value = combine(value, team[warp]);
    }
    return value;
  }

  template <class Term>
  static __device__ float sum(Term term) {
    return reduce(0, math::Add{}, term);
  }

  template <class Term>
  static __device__ float mean(Term term) {
    return sum(term) * (1.F / width);
  }
};

template <DType dtype>
__device__ auto load_for_row(const Walk& walk, unsigned row) {
  return value_of<dtype>(static_cast<const Bits<dtype>*>(walk.data)[offset_of(walk, row)]);
}

/// The row of a move's operand. Where a pad has none, it clears `inside` and gives row 0.
template <bool wraps>
__device__ unsigned moved_row(const RowMap& map, unsigned row, bool& inside) {
  unsigned source = map.offset;
  inside = true;
#pragma unroll 1
  for (int i = 0; i < map.count; ++i) {
    const RowMap::Axis& axis = map.axes[i];
    const unsigned outer = axis.size == 1 ? row : __umul64hi(row, axis.reciprocal);
    unsigned index = row - outer * axis.size + axis.shift;
    if (wraps && index >= axis.limit) index -= axis.limit;
    inside = inside && index < axis.limit;
    source += index * axis.stride;
    row = outer;
  }
  return inside ? source : 0;
}

}  // namespace runner::jit
