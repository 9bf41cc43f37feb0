#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

// What mixed precision needs to know of each op.
namespace runner::precision {

/// How the size of an op's result follows from its operands.
enum class Role : std::uint8_t {
  opaque,      ///< Always runs in 16 bits: attention, caches, quantised ops and users' own.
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

struct OpTraits {
  Role role = Role::opaque;
  Sensitivity sensitivity = Sensitivity::never;
};

/// Null for an op that is not built in.
const OpTraits* find_traits(std::string_view op);

/// Which type a floating operand may have.
enum class OperandType : std::uint8_t { like_result, any, f32 };

OperandType operand_type(std::string_view op, std::size_t operand);

}  // namespace runner::precision
