#pragma once

#include <bit>

#include "runner/ops/scans.h"
#include "src/kernels/common/addressing.h"
#include "src/kernels/common/math_functions.h"
#include "src/kernels/common/portable/operands.h"

namespace runner::portable {

/// Gives the same bits in whatever order its threads run, since only integer atomics combine the
/// values. Floats are summed in fixed point, at the scale of the largest one that goes to their
/// place. A product has one thread for each line.
struct ScatterReduce : Algorithm {
  enum class Kind : std::uint8_t { sum, product, greatest, least };
  enum Pass : std::uint8_t { begin, find_scales, combine, finish };

  /// For each element of the result.
  struct Cell {
    int64_t total;          ///< An integer, a key, or for a product of floats a double's bits.
    std::uint32_t largest;  ///< The bits of the largest finite magnitude.
    std::uint32_t special;  ///< 1 for infinity and 2 for its negative. Both together give NaN.
  };

  explicit ScatterReduce(const Case& problem)
      : elements(problem),
        whole(broadcast_loop<2>({problem.outputs.data(), problem.inputs.data()})),
        floating(is_floating(problem.outputs[0].dtype)) {
    const std::string reduce = problem.op.as<ops::ScatterReduce>().reduce;
    kind = reduce == "sum"    ? Kind::sum
           : reduce == "prod" ? Kind::product
           : reduce == "amax" ? Kind::greatest
                              : Kind::least;
    const TensorDesc& index = problem.inputs[1];
    const std::size_t axis = reduced_axis(problem).value_or(0);
    lines =
        axes_loop<3>({&index, &problem.inputs[2], problem.outputs.data()}, 0, index.rank(), axis);
    length = index.shape[axis];
    index_stride = index.strides[axis];
    src_stride = problem.inputs[2].strides[axis];
    fraction_bits = 62 - static_cast<int>(std::bit_width(static_cast<std::uint64_t>(length)));
    threads = {whole.count, floating && kind == Kind::sum ? elements.loop.count : 0,
               kind == Kind::product ? lines.count : elements.loop.count, whole.count};
    scratch_bytes = whole.count * sizeof(Cell);
    shares = true;
  }

  RUNNER_HOST_DEVICE void operator()(const Operands& x, int pass, int64_t thread) const {
    if (pass == begin || pass == finish) {
      const auto at = whole.offsets(thread);
      Cell& cell = static_cast<Cell*>(x.scratch)[at[0]];
      if (pass == finish) return write(x, cell, at[0], at[1]);
      cell = {kind == Kind::sum       ? 0
              : kind != Kind::product ? INT64_MIN
              : floating              ? bits(1.)
                                      : 1,
              0, 0};
      if (!floating || kind != Kind::sum) take(cell, x.inputs[0], at[1], false);
    } else if (kind == Kind::product) {
      const auto at = lines.offsets(thread);
      for (int64_t i = 0; i < length; ++i) {
        if (Cell* cell = named(x, at[0] + i * index_stride, at[2]))
          take(*cell, x.inputs[2], at[1] + i * src_stride, false);
      }
    } else if (const auto at = elements.loop.offsets(thread); Cell* cell = named(x, at[1], at[2])) {
      take(*cell, x.inputs[2], at[0], pass == find_scales);
    }
  }

  template <class To, class From>
  RUNNER_HOST_DEVICE static To as(From value) {
    To result;
    memcpy(&result, &value, sizeof result);
    return result;
  }
  RUNNER_HOST_DEVICE static int64_t bits(double value) { return as<int64_t>(value); }

  RUNNER_HOST_DEVICE static void add(int64_t& total, int64_t value) {
#ifdef __CUDA_ARCH__
    atomicAdd(reinterpret_cast<unsigned long long*>(&total), value);
#else
    total = math::multiply_add(value, 1, total);
#endif
  }

  template <class T>
  RUNNER_HOST_DEVICE static void raise(T& largest, T value) {
#ifdef __CUDA_ARCH__
    using Word = std::conditional_t<sizeof(T) == 8, long long, unsigned>;
    atomicMax(reinterpret_cast<Word*>(&largest), static_cast<Word>(value));
#else
    largest = std::max(largest, value);
#endif
  }

  RUNNER_HOST_DEVICE static void mark(Cell& cell, std::uint32_t special) {
#ifdef __CUDA_ARCH__
    atomicOr(&cell.special, special);
#else
    cell.special |= special;
#endif
  }

  /// Turns a float's bits into an integer of the same order, and back.
  RUNNER_HOST_DEVICE static std::int32_t ordered(std::int32_t word) {
    return word < 0 ? INT32_MIN - (word + 1) : word;
  }

  [[nodiscard]] RUNNER_HOST_DEVICE int scale_of(const Cell& cell) const {
    return fraction_bits + 126 - static_cast<int>(cell.largest >> 23U);
  }

  [[nodiscard]] RUNNER_HOST_DEVICE Cell* named(const Operands& x, int64_t offset,
                                               int64_t line) const {
    const auto index = x.inputs[1].load<int64_t>(offset);
    if (index >= 0 && index < elements.limit)
      return static_cast<Cell*>(x.scratch) + line + index * elements.indexed_stride;
    x.fault.report(index);
    return nullptr;
  }

  RUNNER_HOST_DEVICE void take(Cell& cell, const AnyTensor& from, int64_t offset,
                               bool only_scale) const {
    const float real = floating ? from.load(offset) : 0;
    const int64_t key = floating ? ordered(as<std::int32_t>(real)) : from.load<int64_t>(offset);
    if (kind == Kind::product) {
      cell.total =
          floating ? bits(as<double>(cell.total) * real) : math::multiply_add(cell.total, key, 0);
    } else if (std::isnan(real)) {
      mark(cell, 3);
    } else if (kind != Kind::sum) {
      raise(cell.total, kind == Kind::greatest ? key : -1 - key);
    } else if (std::isinf(real)) {
      mark(cell, real > 0 ? 1 : 2);
    } else if (only_scale) {
      raise(cell.largest, as<std::uint32_t>(fabsf(real)));
    } else {
      add(cell.total, floating ? llrint(ldexp(static_cast<double>(real), scale_of(cell))) : key);
    }
  }

  RUNNER_HOST_DEVICE void write(const Operands& x, const Cell& cell, int64_t to,
                                int64_t from) const {
    const int64_t key = kind == Kind::least ? -1 - cell.total : cell.total;
    if (!floating) return x.outputs[0].store(to, key);
    double value = as<double>(key);
    if (kind == Kind::sum) {
      value = x.inputs[0].load(from);
      if (key != 0) value += ldexp(static_cast<double>(key), -scale_of(cell));
    } else if (kind != Kind::product) {
      value = as<float>(ordered(static_cast<std::int32_t>(key)));
    }
    if (cell.special != 0)
      value += cell.special == 3 ? NAN : cell.special == 1 ? HUGE_VAL : -HUGE_VAL;
    x.outputs[0].store(to, narrowed(value));
  }

  IndexedCopy elements;
  Loop<2> whole;  ///< Over the result and the input.
  Loop<3> lines;  ///< Over the index, src and the result, without the indexed axis.
  int64_t length = 0;
  int64_t index_stride = 0;
  int64_t src_stride = 0;
  int fraction_bits = 0;
  Kind kind{};
  bool floating;
};

}  // namespace runner::portable
