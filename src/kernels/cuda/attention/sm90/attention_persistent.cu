#include "src/kernels/cuda/attention/sm90/attention_persistent.cuh"

#include "src/kernels/kernel_defs.h"

// The host side of cuda.attention_persistent, and the kernel that stages a bias which TMA cannot
// read.
namespace runner::cuda::sm90 {
namespace {

using Params = PersistentAttentionParams;

constexpr int staging_threads = 256;

/// Copies a mask into aligned rows: of f32 if it is f32, and otherwise of the queries' type.
struct StagingParams {
  AttentionMask mask{};
  int slots = 0;
  int pitch = 0;
  int64_t rows = 0;
  int tokens = 0;
  int heads = 0;
  void* output = nullptr;
};

/// A warp takes a row. `Given` is the mask's own type.
template <class T, class Given>
__global__ void __launch_bounds__(staging_threads)
    stage_bias(const __grid_constant__ StagingParams p) {
  constexpr int in_flight = 8;
  const int64_t index = global_thread() / warp_size;
  const Given* row =
      static_cast<const Given*>(p.mask.data) +
      p.mask.offset(index / p.tokens / p.heads, index / p.tokens % p.heads, index % p.tokens);
  T* target = static_cast<T*>(p.output) + index * p.pitch;
  begin_kernel();
  if (index >= p.rows) return;
  for (auto first = static_cast<int>(threadIdx.x % warp_size); first < p.slots;
       first += in_flight * warp_size) {
    Given values[in_flight];
#pragma unroll
    for (int i = 0; i < in_flight; ++i)
      values[i] = row[min(first + i * warp_size, p.slots - 1) * p.mask.element];
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      auto term = static_cast<float>(values[i]);
      if (std::is_same_v<Given, std::uint8_t>) term = term != 0 ? 0 : -INFINITY;
      if (first + i * warp_size < p.slots) target[first + i * warp_size] = static_cast<T>(term);
    }
  }
}

struct Ready {
  Launcher<Params> attention;
  policy::AttentionTile tile;
  Launcher<StagingParams> staging{};  ///< Its kernel is null if TMA reads the bias in place.
};

policy::AttentionSizes sizes_of(const Case& problem) {
  const AttentionShape shape(problem);
  const DType mask = has_bias(shape) ? problem.inputs[shape.inputs.mask].dtype : DType::f16;
  return {.lines = shape.batch * shape.heads,
          .tokens = shape.tokens,
          .slots = shape.slots,
          .size = shape.size,
          .value_size = shape.value_size,
          .window = shape.window,
          .multiprocessors = problem.gpu->multiprocessors,
          .bias_bytes = !has_bias(shape)     ? 0
                        : mask == DType::f32 ? 4
                                             : 2,
          .causal = shape.causal,
          .capped = shape.softcap > 0};
}

Support supports(const Case& problem) {
  const AttentionShape shape(problem);
  // Such a tile could take in values that may be NaN.
  const bool is_anchored = shape.window > 0 || has_bias(shape);
  if ((is_anchored && shape.inputs.kv_lengths != AttentionShape::Inputs::absent) ||
      (shape.window > 0 && has_bias(shape) &&
       (shape.slots > shape.tokens || shape.has_lengths()))) {
    return Support::no(
        "it takes neither lengths with a window or a bias, nor both of those over a cache");
  }
  Support support = supports_tma_attention(problem, 512);
  if (!support.supported && !support.copy_input) return support;
  const policy::AttentionSizes sizes = sizes_of(problem);
  if (policy::tilings(sizes).empty()) return Support::no("its tiles do not fit in shared memory");
  if (support.copy_input) return support;
  // A constant is better repacked once than staged in each run.
  if (has_bias(shape) && shape.mask.element > 1 && problem.inputs[shape.inputs.mask].constant)
    return Support::after_copy_of(shape.inputs.mask);
  support.reluctant = !policy::persistent_attention_is_fastest(sizes);
  return support;
}

std::vector<Choice> choices(const Case& problem, std::size_t /*most*/) {
  std::vector<Choice> all;
  for (const policy::AttentionTiling& tiling : policy::tilings(sizes_of(problem)))
    all.push_back(tiling.choice());
  return all;
}

/// Returns the number of blocks.
unsigned describe_work(Params& p, const policy::AttentionSizes& sizes,
                       const policy::AttentionTile& tile) {
  const int row_tiles = divide_up(p.tokens, tile.groups * wgmma_rows);
  p.column_tiles = Divisor(divide_up(p.value_size, tile.value_size));
  const int64_t lines = sizes.lines * p.column_tiles;
  if (lines * row_tiles > 1 << 29) fail(Code::unsupported, "there are too many tiles");
  const auto blocks = static_cast<int>(std::min(lines * row_tiles, sizes.multiprocessors));
  p.order = WorkOrder(static_cast<int>(lines), row_tiles, blocks, sizes.is_triangle());
  p.rows_before = static_cast<int>(sizes.rows_before(int64_t{tile.groups} * wgmma_rows));
  return blocks;
}

/// Makes `p.mask` describe the staged copy if one is needed, and returns that copy's size.
std::size_t describe_staging(const Case& problem, Params& p, Launcher<StagingParams>& staging) {
  const TensorDesc& given = problem.inputs[p.inputs.mask];
  const AttentionMask& mask = p.mask;
  const auto width = static_cast<int64_t>(vector_bytes / size_of(given.dtype));
  if (given.dtype != DType::boolean && given.alignment >= vector_bytes && mask.element == 1 &&
      mask.token != 0 && mask.token % width == 0 && mask.head % width == 0 &&
      mask.item % width == 0) {
    return 0;
  }
  const int heads = mask.head != 0 ? p.heads() : 1;
  const int pitch = round_up(p.slots, 8);
  const int64_t rows = int64_t{p.mask_period} * heads * p.tokens;
  const DType dtype = given.dtype == DType::f32 ? DType::f32 : problem.inputs[0].dtype;
  const auto kernel = with_float_type(dtype, [&]<class T>(T) {
    if (given.dtype == DType::boolean) return &stage_bias<T, std::uint8_t>;
    return with_float_type(given.dtype, []<class Given>(Given) { return &stage_bias<T, Given>; });
  });
  staging = {kernel,
             blocks_for(rows, staging_threads / warp_size),
             staging_threads,
             0,
             {mask, p.slots, pitch, rows, p.tokens, heads}};
  staging.load();
  const int64_t head = int64_t{p.tokens} * pitch;
  p.mask = {{{heads * head, heads > 1 ? head : 0, pitch, 1}}, dtype};
  return rows * pitch * size_of(dtype);
}

Prepared prepare(const Case& problem, const Choice& choice) {
  const AttentionShape shape(problem);
  const policy::AttentionSizes sizes = sizes_of(problem);
  const auto all = policy::tilings(sizes);
  const auto tiling = std::ranges::find(all, choice, &policy::AttentionTiling::choice);
  if (tiling == all.end())
    fail(Code::unsupported, "the choice {} is not this kernel's", choice.name);
  Ready ready{{}, policy::attention_tiles.at(tiling->index)};
  const policy::AttentionMemory memory(sizes, ready.tile);
  Params p{TmaAttentionParams(problem)};
  const unsigned blocks = describe_work(p, sizes, ready.tile);
  p.query_stages = memory.query_stages;
  p.stages = memory.stages;
  p.bias_panels = memory.bias_panels;
  const std::size_t scratch_bytes =
      has_bias(shape) ? describe_staging(problem, p, ready.staging) : 0;
  p.shifts_last_tile = shape.inputs.kv_lengths != AttentionShape::Inputs::absent;
  ready.attention = {
      with_half_type(problem.inputs[0].dtype,
                     [&]<class T>(T) { return persistent_attention_for<T>(tiling->index); }),
      blocks, static_cast<unsigned>((ready.tile.groups + 1) * warpgroup_threads),
      static_cast<std::size_t>(memory.bytes), p};
  ready.attention.load();
  return Prepared::of(ready, scratch_bytes);
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& ready = arguments.data<Ready>();
  const int rows = ready.tile.groups * wgmma_rows;
  Params p = ready.attention.params;
  p.bind(arguments);
  if (ready.staging.kernel != nullptr) {
    StagingParams staging = ready.staging.params;
    staging.mask.data = std::exchange(p.mask.data, arguments.scratch);
    staging.output = arguments.scratch;
    ready.staging.launch(staging, arguments.dependent, stream);
  }
  p.map_operands(rows, ready.tile.keys);
  p.output_map = map_of(p.output, {p.batch, p.heads(), p.tokens, p.value_size}, 16);
  if (p.bias_panels > 0) {
    const int64_t words = p.mask.dtype == DType::f32 ? 2 : 1;
    p.bias_map =
        map_of(p.mask, {p.mask_period, p.mask.head != 0 ? p.heads() : 1, p.tokens, p.slots * words},
               rows, words);
  }
  ready.attention.launch(p, arguments.dependent, stream);
}

}  // namespace

void add_persistent_attention_kernel(KernelDefs& defs) {
  defs.push_back({.name = "cuda.attention_persistent",
                  .op = std::string(ops::Attention::name),
                  .priority = 35,
                  .supports = supports,
                  .choices = choices,
                  .prepare = prepare,
                  .launch = launch,
                  .describe_fault = describe_attention_fault,
                  .dependent_launch = true});
}

}  // namespace runner::cuda::sm90
