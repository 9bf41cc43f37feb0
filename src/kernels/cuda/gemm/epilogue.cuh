#pragma once

#include "src/base/loop.h"
#include "src/kernels/common/elementwise_math.h"
#include "src/kernels/cuda/attention/rope_heads.cuh"

// What our products do with their sums. Gating and rope combine two columns, so columns are always
// finished in pairs: in each stretch of 2 * distance columns, one with the one `distance` after it.
namespace runner::cuda {

struct Epilogue {
  enum class Kind : std::uint8_t { plain, gated, heads };
  enum class Activation : std::uint8_t { none, relu, silu, gelu, gelu_tanh };

  /// What N neighbouring pairs of one row need from memory, which can be asked for early.
  template <class T, int N>
  struct Operands {
    Words<T, N> bias[2];
    Words<T, N> residual[2];
    Heads::Token token;
  };

  Kind kind = Kind::plain;
  Activation activation = Activation::none;
  bool second_gates = false;
  int columns = 0;  ///< Of the product, before any gating.
  Divisor distance{};
  int starts[3]{};  ///< By Heads::Part.
  const void* bias = nullptr;
  const void* residual = nullptr;
  void* output = nullptr;
  Heads heads{};

  Epilogue() = default;
  /// A plain epilogue pairs columns in whichever way suits its kernel.
  Epilogue(const Case& problem, int plain_distance)
      : columns(static_cast<int>(problem.inputs[ops::At::weight].shape[0])),
        distance(plain_distance) {
    constexpr std::array names{"none", "relu", "silu", "gelu", "gelu_tanh"};
    const auto fused = problem.op.as<ops::FusedLinear>();
    activation = static_cast<Activation>(std::find(names.begin(), names.end(), fused.activation) -
                                         names.begin());
    if (fused.gate) {
      kind = Kind::gated;
      second_gates = *fused.gate == 1;
      distance = Divisor(columns / 2);
    } else if (problem.op.name == ops::FusedQkv::name) {
      kind = Kind::heads;
      heads = Heads(problem);
      distance = Divisor(heads.distance());
      std::ranges::copy(problem.op.as<ops::FusedQkv>().starts, starts);
    }
  }

  static Support supports(const Case& problem) {
    for (const std::size_t i : {ops::At::bias, ops::At::residual}) {
      if (problem.has(i) &&
          (!problem.inputs[i].is_contiguous() || problem.inputs[i].alignment < vector_bytes)) {
        return Support::after_copy_of(i);
      }
    }
    return problem.op.name == ops::FusedQkv::name ? Heads::supports(problem) : Support::yes();
  }

  void bind(const Arguments& arguments) {
    bias = arguments.input<void>(ops::At::bias);
    residual = arguments.input<void>(ops::At::residual);
    output = arguments.outputs[0];
    if (kind == Kind::heads) heads.bind(arguments);
  }

  /// Counting those that a plain epilogue has beyond its last column.
  [[nodiscard]] int64_t pairs() const { return round_up<int64_t>(columns, 2 * distance) / 2; }

  [[nodiscard]] __device__ int first_column(int pair) const {
    return pair + distance.divide(pair) * distance;
  }

  /// Both halves of a row of `data`, or zeros where it lacks them. `column` is the first pair's
  /// first.
  template <class T, int N>
  __device__ void load(Words<T, N> (&halves)[2], const void* data, int row, int column) const {
    const T* first = static_cast<const T*>(data) + int64_t{row} * columns + column;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const bool has_it = data != nullptr && column + half * distance < columns;
      halves[half] = has_it ? Words<T, N>::load(first + half * distance) : Words<T, N>{};
    }
  }

  template <class T, int N>
  [[nodiscard]] __device__ Operands<T, N> load(int row, int column) const {
    Operands<T, N> operands;
    load(operands.bias, bias, 0, column);
    load(operands.residual, residual, row, column);
    operands.token = kind == Kind::heads ? heads.token(row) : Heads::Token{};
    return operands;
  }

  /// Calls `use` with the activation, if there is one.
  template <class Use>
  __device__ void with_activation(const Use& use) const {
    if (activation == Activation::silu) return use(math::Silu{});
    if (activation == Activation::gelu) return use(math::Gelu{});
    if (activation == Activation::relu) return use(math::Relu{});
    if (activation == Activation::gelu_tanh) return use(math::GeluTanh{});
  }

  template <class T, int N>
  __device__ void write_heads(const Heads::Place& place, int column, float (&x)[2][N]) const {
    const auto within = [&](int part) {
      return static_cast<unsigned>(column - starts[part]) <
             static_cast<unsigned>(heads.widths[part]);
    };
    const int part = within(Heads::key)     ? Heads::key
                     : within(Heads::query) ? Heads::query
                                            : Heads::value;
    heads.write<T>(part, place, column - starts[part], x);
  }

  template <class T, int N>
  __device__ void write_gated(int row, int column, float (&x)[2][N]) const {
#pragma unroll
    for (int i = 0; i < N; ++i) x[0][i] *= x[1][i];
    Words<T, N>::of(x[0]).store(static_cast<T*>(output) + int64_t{row} * distance + column);
  }

  template <class T, int N>
  __device__ void write_plain(int row, int column, float (&x)[2][N]) const {
    T* first = static_cast<T*>(output) + int64_t{row} * columns + column;
    Words<T, N>::of(x[0]).store(first);
    if (column + distance < columns) Words<T, N>::of(x[1]).store(first + distance);
  }

  /// All the steps. `column` is below `columns`.
  template <class T, int N>
  __device__ void finish(int row, int column, const Operands<T, N>& operands,
                         float (&x)[2][N]) const {
    add(x, operands.bias);
    if (kind == Kind::heads) {
      return write_heads<T>(heads.place(row, operands.token, column == 0), column, x);
    }
    if (second_gates) swap_halves(x);
    with_activation([&](auto function) {
#pragma unroll
      for (int i = 0; i < 2 * N; ++i) {
        if (i < N || kind == Kind::plain) x[i / N][i % N] = function(x[i / N][i % N], 0.F);
      }
    });
    if (kind == Kind::gated) return write_gated<T>(row, column, x);
    add(x, operands.residual);
    write_plain<T>(row, column, x);
  }

  template <class T, int N>
  static __device__ void add(float (&x)[2][N], const Words<T, N> (&addend)[2]) {
#pragma unroll
    for (int i = 0; i < 2 * N; ++i) x[i / N][i % N] += addend[i / N][i % N];
  }

  template <int N>
  static __device__ void swap_halves(float (&x)[2][N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float first = x[0][i];
      x[0][i] = x[1][i];
      x[1][i] = first;
    }
  }
};

}  // namespace runner::cuda
