#include "src/kernels/cuda/attention/attention_tiled.cuh"

// The host side of FlashAttention prefill: its tile sizes and launch.
namespace runner::cuda::flash {
namespace {

template <class T, int D, int warps, Masking masking, bool fp8 = false>
Launcher<FlashPrefill::Params> launcher_of() {
  return {flash_prefill<T, D, warps, masking, fp8>, 1, warps * warp_size,
          PrefillLayout<D, warps>::shared_bytes};
}

/// A launch that starts early piles its blocks on the first SMs that come free. This much shared
/// memory leaves an SM room for its even share of them and no more.
std::size_t bytes_that_spread(unsigned blocks, const GpuInfo& gpu) {
  constexpr std::size_t reserved = 1024;  // By the driver, for each block.
  const auto multiprocessors = static_cast<unsigned>(gpu.multiprocessors);
  const unsigned share = divide_up(blocks, multiprocessors);
  if (2 * blocks <= multiprocessors || share > 3) return 0;
  return (gpu.block_shared_bytes + reserved) / (share + 1) - reserved / 2;
}

}  // namespace

/// Blocks of 8 warps read each key half as often, which pays if they run long and fill the GPU.
std::vector<int> FlashPrefill::warp_counts(const Case& problem) {
  const AttentionShape shape(problem);
  const int64_t rows = shape.tokens * shape.group();
  if (shape.adjusts_scores() || std::max(shape.size, shape.value_size) > 128 ||
      rows <= 4 * warp_rows) {
    return {4};
  }
  const int64_t blocks =
      (shape.packed() ? 1 : shape.batch) * shape.kv_heads * divide_up<int64_t>(rows, 8 * warp_rows);
  const bool large =
      2 * blocks >= 3 * int64_t{problem.gpu->multiprocessors} && shape.slots > 4 * tile_keys;
  return large ? std::vector{8, 4} : std::vector{4, 8};
}

FlashPrefill::FlashPrefill(const Case& problem, int warps, const RaggedSchedule& schedule) {
  Params params{AttentionParams(problem)};
  attention_ = with_head_type(problem, [&]<class T, class Size>(T, Size) {
    if (params.kv_bytes == 1) {
      if constexpr (Size::value <= 128) {
        if (warps == 8) return launcher_of<T, Size::value, 8, Masking::none, true>();
      }
      return launcher_of<T, Size::value, 4, Masking::any, true>();
    }
    if constexpr (Size::value <= 128) {
      if (warps == 8) return launcher_of<T, Size::value, 8, Masking::none>();
      if (!AttentionShape(problem).adjusts_scores())
        return launcher_of<T, Size::value, 4, Masking::none>();
      if (KeyMask::serves(params)) return launcher_of<T, Size::value, 4, Masking::keys>();
    }
    return launcher_of<T, Size::value, 4, Masking::any>();
  });
  params.row_tiles = params.packed ? schedule.tile_count()
                                   : divide_up(params.tokens * params.group, warps * warp_rows);
  if (attention_.shared_bytes > problem.gpu->block_shared_bytes) {
    params.has_one_stage = true;
    attention_.shared_bytes -= PrefillLayout<256, 4>::stage_bytes;
  }
  params.by_row_tiles = Divisor(params.row_tiles);
  params.by_kv_heads = Divisor(params.kv_heads);
  attention_.params = params;
  attention_.blocks =
      blocks_for(int64_t{params.packed ? 1 : params.batch} * params.kv_heads * params.row_tiles, 1);
  attention_.shared_bytes =
      std::max(attention_.shared_bytes, bytes_that_spread(attention_.blocks, *problem.gpu));
  attention_.load();
}

void FlashPrefill::launch(const Arguments& arguments, Stream stream) const {
  Params params = attention_.params;
  params.bind(arguments);
  params.non_finite = arguments.non_finite;
  attention_.launch(params, arguments.dependent, stream);
}

}  // namespace runner::cuda::flash
