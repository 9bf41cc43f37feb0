#include <bit>

#include "src/kernels/cuda/attention/rope_heads.cuh"
#include "src/kernels/cuda/primitives/prefetch.cuh"
#include "src/kernels/kernel_defs.h"

namespace runner::cuda {
namespace {

using ops::At;

constexpr int threads = 256;
constexpr std::size_t operands[3]{At::key, At::query, At::value};  ///< Indexed by QkvWriter::Part.
constexpr std::size_t read_by_rows[]{At::key, At::query, At::value, At::key_norm_weight,
                                     At::query_norm_weight};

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
  int head_lanes = 0;  ///< The threads that share a head's norm, or 0 if there are no norms.
  float eps = 0;
  const void* norm_weights[2]{};
  QkvWriter qkv;

  void bind(const Arguments& arguments) {
    for (int part = 0; part < 3; ++part) sources[part].data = arguments.inputs[operands[part]];
    for (int part = 0; part < 2; ++part)
      norm_weights[part] = arguments.input<void>(At::key_norm_weight + part);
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
  const T* weight = static_cast<const T*>(p.norm_weights[part % 2]) + element;
  if (p.head_lanes > 0) {
    prefetch_to_l2(weight);
    prefetch_to_l2(weight + qkv.distance());
  }
  begin_kernel();

  const QkvWriter::Token token = qkv.token(row);
  qkv.prefetch_tables(row, element);
  const auto load = [&](const T* first, float (&to)[2][N]) {
    const RawVector<T, N> halves[2]{RawVector<T, N>::load(first),
                                    RawVector<T, N>::load(first + qkv.distance())};
#pragma unroll
    for (int i = 0; i < 2 * N; ++i) to[i / N][i % N] = halves[i / N][i % N];
  };
  float x[2][N];
  load(input, x);
  if (p.head_lanes > 0) {
    float weights[2][N];
    load(weight, weights);
    float squares = 0;
#pragma unroll
    for (int i = 0; i < 2 * N; ++i) squares += x[i / N][i % N] * x[i / N][i % N];
    for (int distance = 1; distance < p.head_lanes; distance *= 2)
      squares += __shfl_xor_sync(all_lanes, squares, distance);
    const float scale = rsqrtf(squares / static_cast<float>(qkv.size) + p.eps);
#pragma unroll
    for (int i = 0; i < 2 * N; ++i) {
      if (part != QkvWriter::value) x[i / N][i % N] *= scale * weights[i / N][i % N];
    }
  }
  if (global_thread() != index) return;
  qkv.write<T>(part, qkv.place(row, token, index == row * p.in_row), head * qkv.size + element, x);
}

/// The pairs that a thread takes.
int64_t width_of(const Case& problem) {
  const auto width = static_cast<int64_t>(vector_bytes / size_of(problem.outputs[2].dtype));
  for (const std::size_t i : read_by_rows) {
    if (problem.has(i) && !has_vector_rows(problem.inputs[i])) return 1;
  }
  return QkvWriter::takes_vectors(problem, width) ? width : 1;
}

Support supports(const Case& problem) {
  for (const std::size_t i : read_by_rows) {
    if (problem.has(i) && problem.inputs[i].strides.back() != 1) return Support::after_copy_of(i);
  }
  const auto lanes =
      static_cast<std::uint64_t>(problem.outputs[2].shape[3] / 2 / width_of(problem));
  if (problem.has(At::key_norm_weight) && (!std::has_single_bit(lanes) || lanes > warp_size))
    return Support::no("the threads of a head with a norm must be a power of two, within a warp");
  return QkvWriter::supports(problem);
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const DType dtype = problem.outputs[2].dtype;
  Params params{.qkv = QkvWriter(problem)};
  const int64_t width = width_of(problem);
  const auto [eps, tokens_first] = problem.op.as<ops::HeadNorms>();
  if (eps) params.head_lanes = static_cast<int>(params.qkv.size / 2 / width);
  params.eps = static_cast<float>(eps.value_or(0));
  int64_t elements = 0;
  for (int part = 0; part < 3; ++part) {
    if (!problem.has(operands[part])) continue;
    const TensorDesc& input = problem.inputs[operands[part]];
    const Strides& s = input.strides;
    params.sources[part] = input.rank() == 3 ? Params::Source{0, s[1], s[0]}
                           : tokens_first && part != QkvWriter::value
                               ? Params::Source{s[0], s[2], s[1]}
                               : Params::Source{s[0], s[1], s[2]};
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
