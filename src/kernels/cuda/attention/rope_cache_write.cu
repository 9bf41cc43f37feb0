#include "src/kernels/cuda/attention/rope_heads.cuh"
#include "src/kernels/kernel_defs.h"

namespace runner::cuda {
namespace {

using ops::At;

constexpr int threads = 256;
constexpr std::size_t operands[3]{At::key, At::query, At::value};  ///< Indexed by QkvWriter::Part.

struct Params {
  struct Source {
    int64_t item_stride = 0;
    int64_t head_stride = 0;
    int64_t token_stride = 0;
    const void* data = nullptr;
  };

  int count = 0;  ///< The number of threads. Each takes N pairs.
  Divisor in_row{};
  Source sources[3]{};
  QkvWriter qkv;

  void bind(const Arguments& arguments) {
    for (int part = 0; part < 3; ++part) sources[part].data = arguments.inputs[operands[part]];
    qkv.bind(arguments);
  }
};

template <class T, int N>
__global__ void __launch_bounds__(threads) rope_cache_write(const __grid_constant__ Params p) {
  const QkvWriter& qkv = p.qkv;
  const int index = min(static_cast<int>(global_thread()), p.count - 1);
  const int row = p.in_row.divide(index);
  int pair = (index - row * p.in_row) * N;
  int part = 0;
  for (; 2 * pair >= qkv.widths[part]; ++part) pair -= qkv.widths[part] / 2;
  const int head = qkv.size.divide(2 * pair);
  const int element = (pair - head * qkv.size / 2) * (qkv.interleaved ? 2 : 1);
  const Params::Source& source = p.sources[part];
  const T* input =
      static_cast<const T*>(source.data) + qkv.tokens.divide(row) * source.item_stride +
      qkv.tokens.remainder(row) * source.token_stride + head * source.head_stride + element;
  begin_kernel();
  if (global_thread() != index) return;

  const QkvWriter::Token token = qkv.token(row);
  const RawVector<T, N> halves[2]{RawVector<T, N>::load(input),
                                  RawVector<T, N>::load(input + qkv.distance())};
  float x[2][N];
#pragma unroll
  for (int i = 0; i < 2 * N; ++i) x[i / N][i % N] = halves[i / N][i % N];
  qkv.write<T>(part, qkv.place(row, token, index == row * p.in_row), head * qkv.size + element, x);
}

Support supports(const Case& problem) {
  for (const std::size_t operand : operands) {
    if (problem.has(operand) && problem.inputs[operand].strides.back() != 1)
      return Support::after_copy_of(operand);
  }
  return QkvWriter::supports(problem);
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const DType dtype = problem.outputs[0].dtype;
  Params params{.qkv = QkvWriter(problem)};
  auto width = static_cast<int64_t>(vector_bytes / size_of(dtype));
  if (!QkvWriter::takes_vectors(problem, width)) width = 1;
  int64_t elements = 0;
  for (int part = 0; part < 3; ++part) {
    if (!problem.has(operands[part])) continue;
    const TensorDesc& input = problem.inputs[operands[part]];
    const Strides& s = input.strides;
    params.sources[part] =
        input.rank() == 3 ? Params::Source{0, s[1], s[0]} : Params::Source{s[0], s[1], s[2]};
    if (!has_vector_rows(input)) width = 1;
    elements += input.numel();
  }
  params.count = static_cast<int>(elements / (2 * width));
  params.in_row =
      Divisor(params.count / (problem.outputs[2].shape[0] * problem.outputs[2].shape[2]));
  const auto kernel = with_float_type(dtype, [&]<class T>(T) {
    return width > 1 ? &rope_cache_write<T, vector_width<T>> : &rope_cache_write<T, 1>;
  });
  return prepared_launch<Params>({kernel, blocks_for(params.count, threads), threads, 0, params});
}

}  // namespace

void add_rope_cache_kernel(KernelDefs& defs) {
  defs.push_back(own_kernel<Params>("cuda.rope_cache_write", ops::RopeCacheWrite::name,
                                    {.priority = 0,
                                     .supports = supports,
                                     .prepare = prepare,
                                     .describe_fault = QkvWriter::describe_fault}));
}

}  // namespace runner::cuda
