#pragma once

#include <cstdint>

// What the passes know of an op. They ask for these traits, and keep no lists of ops.
namespace runner {

/// How the size of an op's result follows from its operands. Mixed precision goes by this.
enum class Role : std::uint8_t {
  opaque,      ///< Always runs in 16 bits: attention, caches, experts, quantised and users' ops.
  gemm,        ///< A GEMM or a convolution.
  norm,        ///< Its result is an ordinary activation, whatever its input is.
  lookup,      ///< Reads rows of a table of weights.
  alias,       ///< A view of all of its operand's elements.
  copy,        ///< Any other op that only moves elements.
  select,      ///< Picks among its operands' values, and so may drop a mask's.
  bounded,     ///< Its result is about as large as its largest operand.
  saturating,  ///< Its result lies within [-1, 1].
  unbounded,   ///< Its result may be far larger or smaller than its operands.
  sum,         ///< Adds up any number of elements.
  mul,
  div,
  pow,
  cast,
  full,
  arange,
  predicate,  ///< Gives truths or indices.
};

/// Whether an op needs operands that were computed in f32.
enum class Sensitivity : std::uint8_t {
  never,
  inherited,  ///< If a reader needs that of its result.
  always,     ///< It magnifies a rounding error or an underflow, as `sin`, `floor` and `log` do.
};

/// Whether an op may be a step of a generated kernel, and what kind of step it is.
enum class Elementwise : std::uint8_t {
  no,
  cheap,
  discontinuous,  ///< The least change in an operand may change the result by much.
  costly,         ///< It takes many instructions, and its last bits differ between the backends.
  division,       ///< Discontinuous and slow, but exact. An integer divisor of 0 is a fault.
};

struct OpTraits {
  Role role = Role::opaque;
  Sensitivity sensitivity = Sensitivity::never;
  Elementwise elementwise = Elementwise::no;
  /// Its two operands may change places, if its parameters have their defaults.
  bool commutes = false;
  bool is_convolution = false;
  /// It computes in f32 and rounds once, so a cast of its input to f32 and back changes nothing.
  bool rounds_once = false;
  /// It runs even if nothing reads its result.
  bool has_effect = false;
  /// The host runs it, between the stages of a run. It has no kernel.
  bool is_control = false;
  /// It unpacks a weight that is stored small on purpose, so it is neither folded nor shared.
  bool unpacks = false;
  /// Bit i is set if operand i may have any floating type, whatever the result's is.
  std::uint8_t any_type_operands = 0;
  /// Bit i is set if operand i is f32 when the op runs in 16 bits.
  std::uint8_t f32_operands = 0;
};

}  // namespace runner
