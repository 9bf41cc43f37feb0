#pragma once

#include "src/base/loop.h"
#include "src/kernels/common/elementwise_math.h"
#include "src/kernels/cuda/attention/rope_heads.cuh"

// The epilogue of our GEMV and GEMM kernels: bias, activation, residual, gating, or rope with the
// KV cache write. Gating and rope combine two columns, so every epilogue works on pairs of columns.
// Within each run of 2 * distance columns, column c is paired with column c + distance.
namespace runner::cuda {

struct Epilogue {
  enum class Kind : std::uint8_t { elementwise, gated, qkv };

  /// The epilogue's inputs for N adjacent pairs of one row. A kernel can load them ahead of time.
  template <class T, int N>
  struct Operands {
    RawVector<T, N> bias[2];
    RawVector<T, N> residual[2];
    QkvWriter::Token token;
  };

  Kind kind = Kind::elementwise;
  Activation activation = Activation::none;
  bool second_gates = false;
  int columns = 0;  ///< The GEMM's N, before any gating.
  Divisor distance{};
  int starts[3]{};  ///< The first column of each QkvWriter::Part.
  const void* bias = nullptr;
  const void* residual = nullptr;
  void* output = nullptr;
  QkvWriter qkv{};

  Epilogue() = default;
  /// An elementwise epilogue can pair any columns, so the kernel passes the distance that suits it.
  Epilogue(const Case& problem, int elementwise_distance)
      : columns(static_cast<int>(*(problem.inputs[ops::At::weight].shape.end() - 2))),
        distance(elementwise_distance) {
    const auto fused = problem.op.as<ops::FusedLinear>();
    activation = fused.activation;
    if (fused.gate) {
      kind = Kind::gated;
      second_gates = *fused.gate == 1;
      distance = Divisor(columns / 2);
    } else if (problem.op.name == ops::FusedQkv::name) {
      kind = Kind::qkv;
      qkv = QkvWriter(problem);
      distance = Divisor(qkv.distance());
      std::ranges::copy(problem.op.as<ops::FusedQkv>().starts, starts);
    }
  }

  static Support supports(const Case& problem) {
    if (problem.op.region) return Support::no("it interprets no activation steps");
    for (const std::size_t i : {ops::At::bias, ops::At::residual}) {
      if (problem.has(i) &&
          (!problem.inputs[i].is_contiguous() || problem.inputs[i].alignment < vector_bytes)) {
        return Support::after_copy_of(i);
      }
    }
    return problem.op.name == ops::FusedQkv::name ? QkvWriter::supports(problem) : Support::yes();
  }

  void bind(const Arguments& arguments) {
    bias = arguments.input<void>(ops::At::bias);
    residual = arguments.input<void>(ops::At::residual);
    output = arguments.outputs[0];
    if (kind == Kind::qkv) qkv.bind(arguments);
  }

  /// The number of pairs, including any that pad an elementwise epilogue beyond its last column.
  [[nodiscard]] int64_t pairs() const { return round_up<int64_t>(columns, 2 * distance) / 2; }

  [[nodiscard]] __device__ int first_column(int pair) const {
    return pair + distance.divide(pair) * distance;
  }

  /// Loads both halves of N pairs from a row of `data`, with zeros for what is absent. `column` is
  /// the first column of the first pair.
  template <class T, int N>
  __device__ void load(RawVector<T, N> (&halves)[2], const void* data, int row, int column) const {
    const T* first = static_cast<const T*>(data) + int64_t{row} * columns + column;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const bool has_it = data != nullptr && column + half * distance < columns;
      halves[half] = has_it ? RawVector<T, N>::load(first + half * distance) : RawVector<T, N>{};
    }
  }

  template <class T, int N>
  [[nodiscard]] __device__ Operands<T, N> load(int row, int column) const {
    Operands<T, N> operands;
    load(operands.bias, bias, 0, column);
    load(operands.residual, residual, row, column);
    operands.token = kind == Kind::qkv ? qkv.token(row) : QkvWriter::Token{};
    if (kind == Kind::qkv) qkv.prefetch_tables(row, column);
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

  /// The QkvWriter::Part that a column lies in.
  [[nodiscard]] __device__ int part_of(int column) const {
    const auto within = [&](int part) {
      return static_cast<unsigned>(column - starts[part]) < static_cast<unsigned>(qkv.widths[part]);
    };
    return within(QkvWriter::key)     ? QkvWriter::key
           : within(QkvWriter::query) ? QkvWriter::query
                                      : QkvWriter::value;
  }

  template <class T, int N>
  __device__ void write_gated(int row, int column, float (&x)[2][N]) const {
#pragma unroll
    for (int i = 0; i < N; ++i) x[0][i] *= x[1][i];
    RawVector<T, N>::of(x[0]).store(static_cast<T*>(output) + int64_t{row} * distance + column);
  }

  template <class T, int N>
  __device__ void write_elementwise(int row, int column, float (&x)[2][N]) const {
    T* first = static_cast<T*>(output) + int64_t{row} * columns + column;
    RawVector<T, N>::of(x[0]).store(first);
    if (column + distance < columns) RawVector<T, N>::of(x[1]).store(first + distance);
  }

  /// Applies the whole epilogue to N pairs and stores them. `column` must be below `columns`.
  template <class T, int N>
  __device__ void finish(int row, int column, const Operands<T, N>& operands,
                         float (&x)[2][N]) const {
    add(x, operands.bias);
    if (kind == Kind::qkv) {
      const int part = part_of(column);
      return qkv.write<T>(part, qkv.place(row, operands.token, column == 0), column - starts[part],
                          x);
    }
    if (second_gates) swap_halves(x);
    with_activation([&](auto function) {
#pragma unroll
      for (int i = 0; i < 2 * N; ++i) {
        if (i < N || kind == Kind::elementwise) x[i / N][i % N] = function(x[i / N][i % N], 0.F);
      }
    });
    if (kind == Kind::gated) return write_gated<T>(row, column, x);
    add(x, operands.residual);
    write_elementwise<T>(row, column, x);
  }

  template <class T, int N>
  static __device__ void add(float (&x)[2][N], const RawVector<T, N> (&addend)[2]) {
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
