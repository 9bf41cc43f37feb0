#include <bit>

#include "src/kernels/common/addressing.h"
#include "src/kernels/cuda/primitives/any_dtype.cuh"
#include "src/kernels/cuda/primitives/launch.cuh"

// cuda.reduce: sum, mean, prod, var, std, and the maxima and minima, over any axes.
//
// A block of 256 threads computes 256 / lanes results. The `lanes` threads of a result stride over
// its elements, in packs of 8 where possible, and then combine in a tree in shared memory. If the
// results are too few to fill the GPU, each is split across blocks, and a second launch merges the
// partial results from the scratch.
namespace runner::cuda {
namespace {

constexpr int threads = 256;
constexpr int pack_width = 8;
constexpr std::size_t partial_bytes = 16;

__device__ float plus(float a, float b) { return a + b; }
__device__ int64_t plus(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
}

__device__ double times(double a, double b) { return a * b; }
__device__ int64_t times(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
}

/// The parameters of both launches. `merges_parts` is set in the second.
struct ReduceParams {
  Reduction shape;
  DType input_dtype{};
  DType output_dtype{};
  int lanes = 1;
  /// Whether a result's threads are adjacent, chosen so that loads coalesce.
  bool lanes_adjacent = true;
  bool in_packs = false;
  int parts = 1;
  bool merges_parts = false;
  const void* input = nullptr;
  void* partials = nullptr;
  void* output = nullptr;
  int64_t* indices = nullptr;
};

// Each type of partial result starts as `none()`, takes elements of the type `Element`, merges with
// others, and is stored. If it sets `needs_first`, `first` is the first element of its row.

/// A sum, or a maximum or minimum with its index.
template <class Number>
struct alignas(16) Partial {
  using Element = Number;
  static constexpr bool needs_first = false;

  Number value;
  int64_t index;  ///< -1 until there is a value.

  static __device__ Partial none() { return {0, -1}; }

  __device__ void take(const Reduction& shape, Number element, int64_t at, Number /*first*/) {
    merge(shape, {element, at});
  }

  __device__ void merge(const Reduction& shape, const Partial& other) {
    if (shape.adds()) {
      value = plus(value, other.value);
    } else if (other.index >= 0 &&
               (index < 0 || (other.index < index ? !shape.beats(value, other.value)
                                                  : shape.beats(other.value, value)))) {
      *this = other;
    }
  }

  __device__ void store(const ReduceParams& p, int64_t row) {
    if constexpr (std::is_same_v<Number, float>) {
      if (p.shape.kind == Reduction::Kind::mean) value /= static_cast<float>(p.shape.reduced.count);
    }
    store_any(p.output, p.output_dtype, row, value);
    if (p.indices != nullptr) p.indices[row] = index;
  }
};

/// Floats are multiplied in f64, so that the order of the factors does not decide an overflow.
template <class Number>
struct alignas(16) Product {
  using Element = Number;
  using Accumulator = std::conditional_t<std::is_same_v<Number, float>, double, int64_t>;
  static constexpr bool needs_first = false;

  Accumulator value;

  static __device__ Product none() { return {1}; }

  __device__ void take(const Reduction& /*shape*/, Number element, int64_t /*at*/,
                       Number /*first*/) {
    value = times(value, static_cast<Accumulator>(element));
  }
  __device__ void merge(const Reduction& /*shape*/, const Product& other) {
    value = times(value, other.value);
  }
  __device__ void store(const ReduceParams& p, int64_t row) const {
    store_any(p.output, p.output_dtype, row, static_cast<Number>(value));
  }
};

/// For the variance: the sums of the differences from the first element, and of their squares.
struct alignas(16) Moments {
  using Element = float;
  static constexpr bool needs_first = true;

  double sum;
  double squares;

  static __device__ Moments none() { return {0, 0}; }

  __device__ void take(const Reduction& /*shape*/, float element, int64_t /*at*/, float first) {
    const double difference = static_cast<double>(element) - first;
    sum += difference;
    squares += difference * difference;
  }
  __device__ void merge(const Reduction& /*shape*/, const Moments& other) {
    sum += other.sum;
    squares += other.squares;
  }
  __device__ void store(const ReduceParams& p, int64_t row) const {
    store_any(p.output, p.output_dtype, row, static_cast<float>(p.shape.spread(sum, squares)));
  }
};

template <class Result, class Number>
__device__ void take_pack(const ReduceParams& p, int64_t offset, int64_t index, Number first,
                          Result& own) {
  const auto take = [&]<class T>(T) {
    const auto pack = load_pack<pack_width>(static_cast<const T*>(p.input) + offset);
#pragma unroll
    for (int e = 0; e < pack_width; ++e)
      own.take(p.shape, static_cast<Number>(pack[e]), index + e, first);
  };
  p.input_dtype == DType::f32   ? take(float{})
  : p.input_dtype == DType::f16 ? take(__half{})
                                : take(__nv_bfloat16{});
}

template <class Result>
__global__ void __launch_bounds__(threads) reduce(const __grid_constant__ ReduceParams p) {
  using Number = typename Result::Element;
  static_assert(sizeof(Result) == partial_bytes);
  __shared__ Result shared[threads];
  const auto thread = static_cast<int>(threadIdx.x);
  const int results = threads / p.lanes;
  const int lane = p.lanes_adjacent ? thread % p.lanes : thread / results;
  const int parts = p.merges_parts ? 1 : p.parts;
  const int64_t part = blockIdx.x % parts;
  const int64_t row = static_cast<int64_t>(blockIdx.x / parts) * results +
                      (p.lanes_adjacent ? thread / p.lanes : thread % results);
  auto* partials = static_cast<Result*>(p.partials) + row * p.parts;
  begin_kernel();

  Result own = Result::none();
  if (row < p.shape.kept.count && p.merges_parts) {
    for (int i = lane; i < p.parts; i += p.lanes) own.merge(p.shape, partials[i]);
  } else if (row < p.shape.kept.count) {
    const int64_t start = p.shape.kept.offsets(row)[0];
    const Number first = Result::needs_first && p.shape.reduced.count > 0
                             ? load_any<Number>(p.input, p.input_dtype, start)
                             : 0;
    const int width = p.in_packs ? pack_width : 1;
    for (int64_t i = (part * p.lanes + lane) * width; i < p.shape.reduced.count;
         i += int64_t{parts} * p.lanes * width) {
      const int64_t offset = start + p.shape.reduced.offsets(i)[0];
      if (std::is_same_v<Number, float> && p.in_packs) {
        take_pack(p, offset, i, first, own);
      } else {
        own.take(p.shape, load_any<Number>(p.input, p.input_dtype, offset), i, first);
      }
    }
  }
  for (int half = p.lanes / 2; half > 0; half /= 2) {
    shared[thread] = own;
    __syncthreads();
    if (lane < half) own.merge(p.shape, shared[thread + half * (p.lanes_adjacent ? 1 : results)]);
    __syncthreads();
  }
  if (lane != 0 || row >= p.shape.kept.count) return;
  if (parts > 1) {
    partials[part] = own;
  } else {
    own.store(p, row);
  }
}

void (*kernel_for(const Reduction& shape, DType dtype))(ReduceParams) {
  if (shape.measures_spread()) return reduce<Moments>;
  if (shape.kind == Reduction::Kind::product)
    return is_floating(dtype) ? reduce<Product<float>> : reduce<Product<int64_t>>;
  return is_floating(dtype) ? reduce<Partial<float>> : reduce<Partial<int64_t>>;
}

int lanes_for(int64_t items, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<std::uint64_t>(std::clamp<int64_t>(items, 1, most))));
}

bool can_pack(const Reduction& shape, const TensorDesc& input) {
  const auto whole = [](const Loop<1>& loop, int axes) {
    return std::all_of(loop.strides.begin(), loop.strides.begin() + axes,
                       [](const auto& stride) { return stride[0] % pack_width == 0; });
  };
  return is_floating(input.dtype) && input.alignment >= vector_bytes &&
         shape.reduced.inner_strides()[0] == 1 && shape.reduced.inner_size() % pack_width == 0 &&
         whole(shape.reduced, shape.reduced.rank - 1) && whole(shape.kept, shape.kept.rank);
}

Prepared prepare_reduce(const Case& problem, const Choice& /*choice*/) {
  constexpr int64_t each = 4;  // The fewest loads per thread.
  const TensorDesc& input = problem.inputs[0];
  ReduceParams params{Reduction(problem), input.dtype, problem.outputs[0].dtype};
  const Reduction& shape = params.shape;
  params.in_packs = can_pack(shape, input);
  const int64_t loads = shape.reduced.count / (params.in_packs ? pack_width : 1);
  params.lanes_adjacent =
      shape.kept.count == 1 || shape.reduced.inner_strides()[0] <= shape.kept.inner_strides()[0];
  params.lanes =
      lanes_for(loads / each,
                params.lanes_adjacent ? threads : threads / lanes_for(shape.kept.count, warp_size));
  const int64_t blocks = divide_up<int64_t>(shape.kept.count, threads / params.lanes);
  params.parts = static_cast<int>(std::max<int64_t>(
      std::min(loads / (4 * each * params.lanes), 4 * problem.gpu->multiprocessors / blocks), 1));
  if (blocks > INT32_MAX) fail(Code::unsupported, "there are too many results for one grid");
  return prepared_launch<ReduceParams>(
      {kernel_for(shape, input.dtype), blocks_for(blocks * params.parts, 1), threads, 0, params},
      params.parts == 1 ? 0 : shape.kept.count * params.parts * partial_bytes);
}

void launch_reduce(const Arguments& arguments, Stream stream) {
  Launcher<ReduceParams> launcher = arguments.data<Launcher<ReduceParams>>();
  ReduceParams& params = launcher.params;
  params.input = arguments.inputs[0];
  params.partials = arguments.scratch;
  params.output = arguments.outputs[0];
  params.indices = arguments.outputs.size() > 1 ? arguments.output<int64_t>(1) : nullptr;
  launcher.launch(params, arguments.dependent, stream);
  if (params.parts == 1) return;
  params.merges_parts = true;
  launcher.blocks /= params.parts;
  launcher.launch(params, arguments.dependent, stream);
}

}  // namespace

void add_reduction_kernels(KernelDefs& defs) {
  for (const auto op :
       {ops::Sum::name, ops::Mean::name, ops::Prod::name, ops::Var::name, ops::Std::name,
        ops::Amax::name, ops::Amin::name, ops::Max::name, ops::Min::name}) {
    defs.push_back({.name = "cuda.reduce",
                    .op = std::string(op),
                    .priority = 0,
                    .supports = any_strides,
                    .prepare = prepare_reduce,
                    .launch = launch_reduce,
                    .dependent_launch = true});
  }
}

}  // namespace runner::cuda
