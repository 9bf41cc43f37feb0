#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mma.cuh"
#include "kernels/elementwise_math.h"
#include "kernels/linear_ops.h"
#include "kernels/matmul_shape.h"

// linear for a few rows, where the time is that of reading the weight once. A block takes 16 of
// the weight's rows and its warps share the depth. The weight is the tensor core's A operand and
// goes from memory straight to registers: any order of the depth will do if both operands share it.
namespace runner::cuda {
namespace {

constexpr int block_columns = 16;
constexpr int most_rows = 8;
constexpr int most_warps = 16;
/// Vectors that a thread has in flight for each of its two weight rows.
constexpr int unroll = 4;

enum class Activation : std::uint8_t { none, relu, silu, gelu, gelu_tanh };

struct Params {
  int rows = 0;
  int depth = 0;
  int64_t columns = 0;
  int64_t input_stride = 0;
  int64_t weight_stride = 0;
  int64_t bias_stride = 0;
  Activation activation = Activation::none;
  bool constant_weight = false;
  const void* input = nullptr;
  const void* weight = nullptr;
  const void* bias = nullptr;
  const void* residual = nullptr;
  void* output = nullptr;

  void bind(const Arguments& arguments) {
    input = arguments.inputs[0];
    weight = arguments.inputs[1];
    bias = arguments.input<void>(2);
    residual = arguments.input<void>(3);
    output = arguments.outputs[0];
  }
};

/// Past the L1 cache, which is left to the input.
__device__ uint4 stream_in(const void* address, bool valid) {
  uint4 v{};
  if (valid) {
    asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(address));
  }
  return v;
}

__device__ float activate(Activation activation, float x) {
  if (activation == Activation::none) return x;
  if (activation == Activation::relu) return math::Relu{}(x, x);
  if (activation == Activation::silu) return math::Silu{}(x, x);
  return activation == Activation::gelu ? math::Gelu{}(x, x) : math::GeluTanh{}(x, x);
}

__device__ float dot4(const uint4& a, const uint4& b) {
  const auto f = [](Word word) { return __uint_as_float(word); };
  return f(a.x) * f(b.x) + f(a.y) * f(b.y) + f(a.z) * f(b.z) + f(a.w) * f(b.w);
}

template <class T>
__global__ void __launch_bounds__(most_warps* warp_size, 2)
    matvec(const __grid_constant__ Params p) {
  constexpr int width = vector_width<T>;
  constexpr int hop = 4 * width;
  __shared__ float partial[most_warps][most_rows][block_columns];
  const auto thread = static_cast<int>(threadIdx.x);
  const auto warps = static_cast<int>(blockDim.x) / warp_size;
  const int warp = thread / warp_size;
  const int g = thread % warp_size / 4;
  const int t = thread % 4;
  const int64_t first_column = static_cast<int64_t>(blockIdx.x) * block_columns;
  const auto weight_row = [&](int index) {
    return static_cast<const T*>(p.weight) +
           min(first_column + index, p.columns - 1) * p.weight_stride;
  };
  const T* upper = weight_row(g);
  const T* lower = weight_row(g + 8);

  uint4 w[unroll][2];
  const auto fetch = [&](int start) {
#pragma unroll
    for (int u = 0; u < unroll; ++u) {
      const int k = start + u * hop + t * width;
      w[u][0] = stream_in(upper + k, k < p.depth);
      w[u][1] = stream_in(lower + k, k < p.depth);
    }
  };
  const auto input = [&](int row, int k) {
    const T* address = static_cast<const T*>(p.input) + row * p.input_stride + k;
    return row < p.rows && k < p.depth ? *reinterpret_cast<const uint4*>(address) : uint4{};
  };

  if (!p.constant_weight) wait_for_previous_kernel();
  int start = warp * unroll * hop;
  fetch(start);
  begin_kernel();

  // The first threads finish one result each, and ask for its addends before they are needed.
  const int own_row = thread / block_columns;
  const int64_t own_column = first_column + thread % block_columns;
  const bool finishes = own_row < p.rows && own_column < p.columns;
  const int64_t own = own_row * p.columns + own_column;
  T bias{};
  T residual{};
  if (finishes && p.bias != nullptr)
    bias = static_cast<const T*>(p.bias)[own_column * p.bias_stride];
  if (finishes && p.residual != nullptr) residual = static_cast<const T*>(p.residual)[own];

  float sums[4]{};
  while (start < p.depth) {
    if constexpr (std::is_same_v<T, float>) {
      for (int row = 0; row < p.rows; ++row) {
        float own_sums[2]{};
#pragma unroll
        for (int u = 0; u < unroll; ++u) {
          const uint4 x = input(row, start + u * hop + t * width);
          own_sums[0] += dot4(w[u][0], x);
          own_sums[1] += dot4(w[u][1], x);
        }
        // Into the places that the tensor core would give them.
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const float sum = reduce_lanes<4>(own_sums[half], Sum{});
          if (row == 2 * t) sums[2 * half] += sum;
          if (row == 2 * t + 1) sums[2 * half + 1] += sum;
        }
      }
    } else {
      uint4 x[unroll];
#pragma unroll
      for (int u = 0; u < unroll; ++u) x[u] = input(g, start + u * hop + t * width);
#pragma unroll
      for (int u = 0; u < unroll; ++u) {
        mma<T>(sums, {w[u][0].x, w[u][1].x, w[u][0].y, w[u][1].y}, x[u].x, x[u].y);
        mma<T>(sums, {w[u][0].z, w[u][1].z, w[u][0].w, w[u][1].w}, x[u].z, x[u].w);
      }
    }
    start += warps * unroll * hop;
    fetch(start);
  }

#pragma unroll
  for (int i = 0; i < 4; ++i) partial[warp][2 * t + i % 2][g + i / 2 * 8] = sums[i];
  __syncthreads();
  if (!finishes) return;
  float sum = static_cast<float>(bias);
  for (int from = 0; from < warps; ++from) sum += partial[from][own_row][thread % block_columns];
  static_cast<T*>(p.output)[own] =
      static_cast<T>(activate(p.activation, sum) + static_cast<float>(residual));
}

Support supports(const Case& problem) {
  const TensorDesc& weight = problem.inputs[1];
  if (problem.outputs[0].numel() > most_rows * weight.shape[0]) {
    return Support::no(text("it takes up to {} rows", most_rows));
  }
  if (weight.numel() == 0 || !has_vector_rows(weight) || weight.shape[1] > INT32_MAX / 2 ||
      weight.shape[0] > INT32_MAX) {
    return Support::no("the weight's rows must be whole, aligned 16-byte vectors");
  }
  if (!has_vector_rows(problem.inputs[0]) || MatmulShape(problem).batch.count != 1) {
    return Support::after_copy_of(0);
  }
  if (problem.has(3) && !problem.inputs[3].is_contiguous()) return Support::after_copy_of(3);
  return Support::yes();
}

/// As many warps as the GPU holds at once, to keep the memory busy, but none without work.
std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  const TensorDesc& weight = problem.inputs[1];
  const int64_t blocks = divide_up<int64_t>(weight.shape[0], block_columns);
  const auto row_bytes = static_cast<int64_t>(weight.shape[1] * size_of(weight.dtype));
  int64_t warps = 4;
  while (warps < most_warps &&
         blocks * warps <= most_warps * int64_t{problem.gpu->multiprocessors} &&
         warps * unroll * 4 * vector_bytes < row_bytes) {
    warps *= 2;
  }
  return numbered_choices("warps", warps, {4, 8, 16});
}

Activation activation_of(const ops::FusedLinear& fused) {
  constexpr std::array names{"none", "relu", "silu", "gelu", "gelu_tanh"};
  return static_cast<Activation>(std::find(names.begin(), names.end(), fused.activation) -
                                 names.begin());
}

Prepared prepare(const Case& problem, const Choice& choice) {
  const MatmulShape shape(problem);
  const int threads =
      std::max(number_in(choice, most_warps) * warp_size, most_rows * block_columns);
  return prepared_launch<Params>(
      {.kernel = with_float_type(problem.inputs[0].dtype, []<class T>(T) { return &matvec<T>; }),
       .blocks = blocks_for(shape.columns, block_columns),
       .threads = static_cast<unsigned>(threads),
       .params = {.rows = static_cast<int>(shape.rows),
                  .depth = static_cast<int>(shape.depth),
                  .columns = shape.columns,
                  .input_stride = shape.a_row,
                  .weight_stride = shape.b_column,
                  .bias_stride = problem.has(2) ? problem.inputs[2].strides[0] : 0,
                  .activation = activation_of(problem.op.as<ops::FusedLinear>()),
                  .constant_weight = problem.inputs[1].constant}});
}

}  // namespace

void add_matvec_kernels(KernelDefs& defs) {
  for (const auto op : {ops::Linear::name, ops::FusedLinear::name}) {
    defs.push_back(own_kernel<Params>(
        "cuda.matvec", op,
        {.priority = 20, .supports = supports, .choices = choices, .prepare = prepare}));
  }
}

}  // namespace runner::cuda
