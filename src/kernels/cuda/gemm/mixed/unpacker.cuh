#pragma once

#include "src/kernels/cuda/gemm/mixed/params.cuh"
#include "src/kernels/cuda/quant/unpack.cuh"

// Turns quantised weights, as the `quantize` op lays them out, into the A fragments of an MMA with
// the values that `dequantize` would give. The four lanes of an MMA row all read the same 16 bytes,
// and each picks its own with prmt. So the weights need no repacking, and the input no permuting.
namespace runner::cuda::mixed {

/// A thread's part of the weight's rows g and g + 8.
template <class T, Format format>
class Unpacker {
 public:
  /// Starts loading the scales of `rows`, which count through all experts.
  __device__ void start(const Params& p, const int (&rows)[2], int first_piece) {
    next_group_ = p.group_pieces.divide(first_piece);
    pieces_left_ = next_group_ * p.group_pieces - first_piece;
    for (int half = 0; half < 2; ++half) firsts_[half] = rows[half] * p.groups;
    request(p);
  }

  /// Takes the scales for the next `pieces`, which lie in one group.
  __device__ void advance(const Params& p, int pieces) {
    if (pieces_left_ <= 0) next_group(p);
    pieces_left_ -= pieces;
  }

  /// Unpacks a piece from one or two vectors of each row.
  template <bool scales, int vectors>
  __device__ void unpack(const uint4 (&stored)[vectors][2], uint4* fragments) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if constexpr (vectors == 1) {
        const auto word = [&](int half, bool second) {
          const uint4& v = stored[0][half];
          return four_bits(i == 0 ? (second ? v.y : v.x) : (second ? v.w : v.z), half);
        };
        fragments[i] = {word(0, false), word(1, false), word(0, true), word(1, true)};
      } else {
        const auto& [upper, lower] = stored[i];
        fragments[i] = {
            eight_bits<scales>(upper.x, upper.y, 0), eight_bits<scales>(lower.x, lower.y, 1),
            eight_bits<scales>(upper.z, upper.w, 0), eight_bits<scales>(lower.z, lower.w, 1)};
      }
    }
  }

  /// What to add to a row's sums; see Fp8NanWatch.
  [[nodiscard]] __device__ float poison(int half) const { return watches_[half].poison(); }

 private:
  static constexpr bool is_f16 = std::is_same_v<T, __half>;

  static __device__ const Half2<T>& halves(const Word& word) {
    return reinterpret_cast<const Half2<T>&>(word);
  }
  static __device__ Word word_of(const Half2<T>& pair) {
    return reinterpret_cast<const Word&>(pair);
  }

  /// The lanes of a row each load one of the next four groups, a round before it is needed.
  __device__ void request(const Params& p) {
    const int group = min(next_group_ + static_cast<int>(lane_), p.groups - 1);
    next_group_ += 4;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int at = firsts_[half] + group;
      coming_scales_[half] = static_cast<const std::uint16_t*>(p.scales)[at];
      if constexpr (format == Format::int4) {
        coming_zeros_[half] =
            p.zero_points != nullptr ? p.zero_points[at] : quant::default_zero_point;
      }
    }
  }

  __device__ void next_group(const Params& p) {
    if (turn_ == 0) {
#pragma unroll
      for (int half = 0; half < 2; ++half) held_[half] = held(half);
      request(p);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Word word = __shfl_sync(all_lanes, held_[half], static_cast<int>(turn_), 4);
      scales_[half] = __byte_perm(word, 0, 0x1010);
      // In f16, the offsets are -(1024 + zero) and -(64 + zero).
      offsets_[half] =
          is_f16 ? (word >> 16U) * 0x00100001U + 0xD400E400U : __byte_perm(word, 0, 0x3232);
    }
    turn_ = (turn_ + 1) % 4;
    pieces_left_ += p.group_pieces;
  }

  /// A group's scale, with what stands for its zero point in the upper half.
  [[nodiscard]] __device__ Word held(int half) const {
    const Word scale = coming_scales_[half];
    if constexpr (format != Format::int4) return scale;
    if constexpr (is_f16) return int4_group(scale, coming_zeros_[half]);
    return pack_pair<T>(__uint_as_float(scale << 16U) * 64,
                        static_cast<float>(coming_zeros_[half] % 16) / -64);
  }

  [[nodiscard]] __device__ Word four_bits(Word stored, int half) const {
    if constexpr (format == Format::fp4) {
      // The exponent and the mantissa go to the lowest exponents of T, where subnormals match too.
      const Word codes = permute_bytes(stored, 0, lane_ | 0x4440U) * 0x1001U & 0x000F000FU;
      const Word tiny =
          is_f16 ? (codes << 9U | codes << 12U) & 0x8E008E00U : codes * 0x1040U & 0x81C081C0U;
      return times<T>(times<T>(tiny, power_pair<T>(is_f16 ? 14 : 126)), scales_[half]);
    } else {
      // The halves get the low nibble, and 16 times the high one. As bf16 they are subnormals, or
      // just above, where the spacing is still the same. The FMA gives (value - zero) / 64 there.
      const Word bytes = permute_bytes(stored, 0, lane_ * 0x1111U);
      const Word nibbles =
          is_f16 ? insert_bits(bytes, 0x00F0000F, magic_bias<T>) : bytes & 0x00F0000FU;
      constexpr int exponent = is_f16 ? 0 : 127;
      const Word factors = power_pair<T>(exponent - 4) << 16U | power_pair<T>(exponent) >> 16U;
      return word_of(__hmul2_rn(__hfma2(halves(nibbles), halves(factors), halves(offsets_[half])),
                                halves(scales_[half])));
    }
  }

  template <bool scales>
  [[nodiscard]] __device__ Word eight_bits(Word low, Word high, int half) {
    const Word extended = permute_bytes(low, high, lane_ * 0x2222U + 0x9180U);
    Word value = 0;
    if constexpr (format == Format::int8) {
      value = subtract<T>(insert_bits(extended, 0x007F007F, magic_bias<T>),
                          insert_bits(extended, 0x00800080, magic_bias<T>));
    } else {
      value = watches_[half].unpack_pair(extended);
    }
    return scales ? times<T>(value, scales_[half]) : value;
  }

  Word lane_ = threadIdx.x % 4;
  int next_group_ = 0;
  int pieces_left_ = 0;
  unsigned turn_ = 0;
  int firsts_[2]{};
  Word coming_scales_[2]{};
  Word coming_zeros_[2]{};
  Word held_[2]{};
  Word scales_[2]{};
  Word offsets_[2]{};
  Fp8NanWatch<T> watches_[2];
};

}  // namespace runner::cuda::mixed
