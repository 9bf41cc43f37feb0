#include <type_traits>

#include "src/base/loop.h"
#include "src/kernels/cuda/primitives/row_reduction.cuh"

namespace runner::cuda {
namespace {

struct Params {
  Loop<1> rows;
  int64_t packs = 1;
  int64_t stride = 1;  ///< The elements from one pack to the next.
  const void* input = nullptr;
  int64_t* output = nullptr;

  void bind(const Arguments& arguments) {
    input = arguments.inputs[0];
    output = arguments.output<int64_t>(0);
  }
};

/// An integer key with the same order as the value, where NaN is the greatest and -0 equals +0.
template <class T>
__device__ auto ordered_key(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<int64_t>(value);
  } else {
    const auto number = static_cast<float>(value);
    const int magnitude = __float_as_int(fabsf(number));
    return isnan(number) ? INT32_MAX : number < 0 ? -magnitude : magnitude;
  }
}

template <class Key>
struct Best {
  Key key = 0;
  int64_t index = INT64_MAX;  ///< INT64_MAX until there is a value.

  __device__ void merge(const Best& other) {
    if (other.index == INT64_MAX) return;
    if (index == INT64_MAX || other.key > key || (other.key == key && other.index < index)) {
      *this = other;
    }
  }

  __device__ void merge_warp() {
    for (int distance = warp_size / 2; distance > 0; distance /= 2) {
      merge(
          {__shfl_xor_sync(all_lanes, key, distance), __shfl_xor_sync(all_lanes, index, distance)});
    }
  }
};

template <class T, int N>
__global__ void __launch_bounds__(max_row_threads) argmax(const __grid_constant__ Params p) {
  using Key = decltype(ordered_key(T{}));
  __shared__ Key keys[warp_size];
  __shared__ int64_t warp_indices[warp_size];
  begin_kernel();
  for (int64_t row = first_row(); row < p.rows.count; row += row_step()) {
    const T* values = static_cast<const T*>(p.input) + p.rows.offsets(row)[0];
    Best<Key> best;
    if (threadIdx.x < p.packs)
      best = {ordered_key(values[threadIdx.x * p.stride]), threadIdx.x * N};
#pragma unroll 4
    for (int64_t i = threadIdx.x; i < p.packs; i += blockDim.x) {
      const auto pack = load_pack<N>(values + i * p.stride);
#pragma unroll
      for (int e = 0; e < N; ++e) {
        if (const Key key = ordered_key(pack.values[e]); key > best.key) best = {key, i * N + e};
      }
    }
    best.merge_warp();
    if (blockDim.x > warp_size) {
      const unsigned lane = threadIdx.x % warp_size;
      __syncthreads();
      if (lane == 0) {
        keys[threadIdx.x / warp_size] = best.key;
        warp_indices[threadIdx.x / warp_size] = best.index;
      }
      __syncthreads();
      if (lane < blockDim.x / warp_size) best.merge({keys[lane], warp_indices[lane]});
      best.merge_warp();
    }
    if (threadIdx.x == 0) p.output[row] = best.index;
  }
}

Support supports(const Case& problem) {
  const bool flat = reduced_axis(problem) || problem.inputs[0].is_contiguous();
  return flat ? Support::yes() : Support::after_copy_of(0);
}

template <class Visitor>
auto with_ordered_type(DType dtype, const Visitor& visit) {
  if (dtype == DType::i8) return visit(std::int8_t{});
  if (dtype == DType::u8) return visit(std::uint8_t{});
  if (dtype == DType::i32) return visit(std::int32_t{});
  if (dtype == DType::i64) return visit(int64_t{});
  return with_float_type(dtype, visit);
}

Launcher<Params> describe(const Case& problem) {
  TensorDesc input = problem.inputs[0];
  const auto given_axis = reduced_axis(problem);
  if (!given_axis) {
    input.shape = {input.numel()};
    input.strides = {1};
  }
  const std::size_t axis = given_axis.value_or(0);
  const bool in_vectors = axis + 1 == input.rank() && has_vector_rows(input);
  const auto width = static_cast<int64_t>(in_vectors ? vector_bytes / size_of(input.dtype) : 1);
  Launcher<Params> launcher;
  launcher.kernel = with_ordered_type(input.dtype, [&]<class T>(T) {
    return in_vectors ? &argmax<T, vector_width<T>> : &argmax<T, 1>;
  });
  launcher.params = {axes_loop<1>({&input}, 0, input.rank(), axis), input.shape[axis] / width,
                     input.strides[axis] * width};
  return launcher;
}

std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  const Params params = describe(problem).params;
  return row_thread_choices(*problem.gpu, params.rows.count, params.packs, max_row_threads);
}

Prepared prepare(const Case& problem, const Choice& choice) {
  Launcher<Params> launcher = describe(problem);
  shape_row_grid(launcher, choice, launcher.params.rows.count, max_row_threads);
  return prepared_launch(launcher);
}

}  // namespace

void add_argmax_kernel(KernelDefs& defs) {
  defs.push_back(own_kernel<Params>(
      "cuda.argmax", ops::Argmax::name,
      {.priority = 0, .supports = supports, .choices = choices, .prepare = prepare}));
}

}  // namespace runner::cuda
