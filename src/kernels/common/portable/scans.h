#pragma once

#include <numbers>
#include <type_traits>

#include "runner/ops/bitwise.h"
#include "runner/ops/random.h"
#include "runner/ops/scans.h"
#include "src/kernels/common/addressing.h"
#include "src/kernels/common/math_functions.h"
#include "src/kernels/common/portable/operands.h"
#include "src/kernels/common/sampling.h"

// Running values, searches, bit casts and random numbers.
namespace runner::portable {

/// cumprod, cummax, cummin or logcumsumexp. A thread takes a line.
struct Scan : Algorithm {
  enum class Kind : std::uint8_t { product, greatest, least, log_sum };

  explicit Scan(const Case& problem)
      : lines(problem),
        kind(problem.op.name == ops::Cumprod::name  ? Kind::product
             : problem.op.name == ops::Cummax::name ? Kind::greatest
             : problem.op.name == ops::Cummin::name ? Kind::least
                                                    : Kind::log_sum),
        floating(is_floating(problem.inputs[0].dtype)) {
    threads[0] = lines.starts.count;
  }

  RUNNER_HOST_DEVICE void operator()(const Operands& x, int /*pass*/, int64_t line) const {
    floating ? run<float, double>(x, line) : run<int64_t, int64_t>(x, line);
  }

  template <class Number, class Total>
  RUNNER_HOST_DEVICE void run(const Operands& x, int64_t line) const {
    const auto start = lines.starts.offsets(line);
    Total total{};
    int64_t place = 0;
    for (int64_t i = 0; i < lines.length; ++i) {
      const Total value = x.inputs[0].load<Number>(start[0] + i * lines.input_stride);
      const bool picks = kind == Kind::greatest || kind == Kind::least;
      if (i == 0 || (picks && (is_nan(static_cast<Number>(value)) ||
                               (kind == Kind::greatest ? value >= total : value <= total)))) {
        total = value;
        place = i;
      } else if (!picks) {
        total = combined(total, value);
      }
      const int64_t to = start[1] + i * lines.output_stride;
      x.outputs[0].store(to, narrowed(total));
      if (picks) x.outputs[1].store(to, place);
    }
  }

  [[nodiscard]] RUNNER_HOST_DEVICE double combined(double a, double b) const {
    if (kind == Kind::product) return a * b;
    return a == b ? a + log(2.) : (a > b ? a : b) + log1p(exp(-fabs(a - b)));
  }
  RUNNER_HOST_DEVICE static int64_t combined(int64_t a, int64_t b) {
    return math::multiply_add(a, b, 0);
  }

  Lines lines;
  Kind kind;
  bool floating;
};

/// A thread bisects for one value.
struct Search : Algorithm {
  explicit Search(const Case& problem)
      : length(problem.inputs[0].shape.back()),
        row_values(problem.inputs[0].rank() == 1 ? INT64_MAX : problem.inputs[1].shape.back()),
        right(problem.op.as<ops::Searchsorted>().right) {
    threads[0] = problem.outputs[0].numel();
  }

  RUNNER_HOST_DEVICE void operator()(const Operands& x, int /*pass*/, int64_t index) const {
    const auto key = [&](const AnyTensor& tensor, int64_t offset) {
      return is_floating(tensor.dtype) ? sort_key(tensor.load(offset))
                                       : sort_key(tensor.load<int64_t>(offset));
    };
    const std::uint64_t wanted = key(x.inputs[1], index);
    int64_t low = 0;
    for (int64_t high = length; low < high;) {
      const int64_t middle = low + (high - low) / 2;
      const std::uint64_t own = key(x.inputs[0], index / row_values * length + middle);
      if (own < wanted || (right && own == wanted)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    x.outputs[0].store(index, low);
  }

  int64_t length;
  int64_t row_values;
  bool right;
};

/// A thread copies one element.
struct BitCopy : Algorithm {
  explicit BitCopy(const Case& problem) : bytes(size_of(problem.inputs[0].dtype)) {
    threads[0] = problem.outputs[0].numel();
  }

  RUNNER_HOST_DEVICE void operator()(const Operands& x, int /*pass*/, int64_t index) const {
    memcpy(static_cast<char*>(x.outputs[0].data) + index * bytes,
           static_cast<const char*>(x.inputs[0].data) + index * bytes, bytes);
  }

  std::size_t bytes;
};

/// rand or randn. A thread takes one block of Philox, which is four values.
struct Random : Algorithm {
  explicit Random(const Case& problem)
      : count(problem.outputs[0].numel()),
        digits(problem.outputs[0].dtype == DType::f32   ? 24
               : problem.outputs[0].dtype == DType::f16 ? 11
                                                        : 8),
        normal(problem.op.name == ops::Randn::name) {
    threads[0] = (count + sampling::quad - 1) / sampling::quad;
  }

  RUNNER_HOST_DEVICE void operator()(const Operands& x, int /*pass*/, int64_t block) const {
    const sampling::Bits bits = sampling::random_bits(x.inputs[0].load<int64_t>(0), 0, block);
    const auto uniform = [&](int word, unsigned kept) {
      return ldexpf(static_cast<float>(bits[word] >> (32 - kept)), -static_cast<int>(kept));
    };
    for (int i = 0; i < sampling::quad && block * sampling::quad + i < count; ++i) {
      float value = uniform(i, digits);
      if (normal) {
        const double angle = 2 * std::numbers::pi * uniform(i / 2 * 2 + 1, 24);
        value = sqrtf(-2 * logf(1 - uniform(i / 2 * 2, 24))) *
                static_cast<float>(i % 2 == 0 ? cos(angle) : sin(angle));
      }
      x.outputs[0].store(block * sampling::quad + i, value);
    }
  }

  int64_t count;
  unsigned digits;  ///< Those that the result's type holds, so that no value rounds up to 1.
  bool normal;
};

}  // namespace runner::portable
