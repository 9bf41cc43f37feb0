#pragma once

#include <cstdint>

// What the host hands to a generated kernel. NVRTC compiles this text too.
namespace runner::jit {

inline constexpr int threads = 256;

/// Where an input lies, for each index into the output's memory. Its offset in elements is
/// `index * step`, and each outer axis adds `jump` whenever it advances.
struct Walk {
  struct Axis {
    std::uint64_t reciprocal;  ///< 2^64 over how many indices it takes to advance, rounded up.
    std::int64_t jump;
  };

  const void* data;
  std::int64_t step;
  std::uint32_t row;  ///< The size of the inner axis.
  int outer_axes;
  Axis axes[7];  ///< Innermost first. Zeros beyond `outer_axes`.
};

/// A kernel takes only as many inputs as it has, from the start of the host's greater struct.
template <int count>
struct Params {
  void* output;
  std::uint32_t elements;
  Walk inputs[count];
};

/// Which row of a move's operand belongs to each row of its result.
struct RowMap {
  /// An axis of the result. The operand's index along it is the result's plus `shift`.
  struct Axis {
    std::uint64_t reciprocal;  ///< 2^64 over the size, rounded up. 0 if the size is 1.
    std::uint32_t size;
    int shift;
    std::uint32_t limit;   ///< The operand's size, at which a roll wraps and a pad begins.
    std::uint32_t stride;  ///< In the operand's rows.
  };

  std::uint32_t offset;
  int count;
  Axis axes[7];  ///< Innermost first.
};

/// A Walk here goes over the rows of the input's frame.
template <int count>
struct RowParams {
  void* outputs[4];
  std::uint32_t rows;
  RowMap moves[6];
  Walk inputs[count];
};

}  // namespace runner::jit
