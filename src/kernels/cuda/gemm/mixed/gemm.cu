#include "src/kernels/cuda/gemm/mixed/gemm.cuh"

namespace runner::cuda::mixed {
namespace {

Layout layout_of(const Weight& weight, const Tiling& tiling) {
  return {weight.format, tiling.rows, tiling.warpgroups};
}

int owner_warps(const Tiling& tiling) {
  return tiling.warpgroups ? divide_up(warps, tiling.splits) : warps;
}

/// The time in an SM's cycles. The coefficients are an H200's.
double cycles(const Case& problem, const Weight& weight, const Tiling& tiling, int64_t matrices,
              int64_t rows) {
  constexpr double bytes_per_cycle = 18.5;  // An SM's share of the memory's bandwidth.
  const Layout layout = layout_of(weight, tiling);
  const int64_t sms = problem.gpu->multiprocessors;
  const int64_t tiles =
      matrices * divide_up<int64_t>(rows, tiling.rows) * divide_up<int64_t>(weight.columns, 128);
  // Clusters leave some SMs unused, and a launch that starts early puts two blocks on the first SMs
  // that come free. So fewer blocks than there are places take as long as two on each SM.
  const int64_t places = (layout.blocks_per_sm() * sms *
                          (tiling.splits > 4   ? 6
                           : tiling.splits > 2 ? 7
                                               : 8)) /
                         8;
  const int64_t blocks = tiles * tiling.splits;
  const bool is_sparse = 2 * blocks <= places && layout.blocks_per_sm() > 1;
  const double waves = blocks > 2 * places
                           ? static_cast<double>(blocks) / static_cast<double>(places) + 0.5
                           : static_cast<double>(divide_up(blocks, places));
  const auto steps =
      divide_up<int64_t>(divide_up<int64_t>(weight.k, layout.step_k()), tiling.splits);
  // For 64 x 16 weights, which one wgmma takes.
  const double unpacking = layout.bits() == 4 ? 37 : 42;
  const double multiplying = tiling.rows * (tiling.warpgroups ? 0.55 : 1.1) + 20;
  const double mma = std::max(unpacking, multiplying) * (is_sparse ? 1.6 : layout.blocks_per_sm());
  const double ends = 3000 + static_cast<double>(std::min<int64_t>(rows, tiling.rows)) *
                                 (tiling.splits > 1 ? 70 : 40);
  const double busy = waves * (static_cast<double>(steps * layout.step_k()) / 8 * mma + ends);
  const double memory =
      static_cast<double>(matrices * weight.bytes()) / static_cast<double>(sms) / bytes_per_cycle;
  // Once the memory is the limit, splitting only adds work.
  return std::max(busy, memory + ends) + 0.05 * busy + 400 * tiling.splits;
}

}  // namespace

Weight::Weight(const Case& problem, bool is_fp4) {
  const TensorDesc& desc = problem.inputs[values];
  columns = desc.shape[desc.rank() - 2];
  k = problem.inputs[0].shape.back();
  for (const std::size_t i : {values, scales, zero_points})
    is_constant = is_constant && (!problem.has(i) || problem.inputs[i].constant);
  if (!problem.has(scales)) return;
  format = desc.dtype == DType::i8       ? Format::int8
           : desc.dtype == DType::f8e4m3 ? Format::fp8
           : is_fp4                      ? Format::fp4
                                         : Format::int4;
  groups = problem.inputs[scales].shape.back();
}

Support supports_operands(const Case& problem, const Weight& weight) {
  const TensorDesc& input = problem.inputs[0];
  const TensorDesc& values = problem.inputs[Weight::values];
  if (input.dtype == DType::f32 || problem.outputs.back().dtype != input.dtype)
    return Support::no("it takes f16 and bf16");
  if (problem.has(Weight::scales) && problem.inputs[Weight::scales].dtype != input.dtype &&
      !weight.scales_sums()) {
    return Support::no("it takes scales in the input's type");
  }
  const auto fits = [](int64_t count) { return count > 0 && count <= INT32_MAX / 4; };
  if (!fits(input.numel() / 8) || !fits(static_cast<int64_t>(input.bytes() / vector_bytes)) ||
      !fits(weight.k) || !fits(weight.columns * values.strides[values.rank() - 2] / 8 + 1) ||
      !fits(values.numel() / values.shape.back() * weight.groups)) {
    return Support::no("a size is below 8, or too large");
  }
  if (weight.k * Layout{weight.format}.bits() % 128 != 0)
    return Support::no("the weight's rows must be whole 16-byte vectors");
  if (weight.groups > 1 && weight.k / weight.groups % piece_k != 0)
    return Support::no(text("it takes groups that are multiples of {}", piece_k));
  if (!has_vector_rows(values)) return Support::after_copy_of(Weight::values);
  for (const std::size_t i : {Weight::scales, Weight::zero_points}) {
    if (problem.has(i) && !problem.inputs[i].is_contiguous()) return Support::after_copy_of(i);
  }
  if (!has_vector_rows(input) || axes_loop<1>({&input}, 0, input.rank() - 1).rank > 1)
    return Support::after_copy_of(0);
  return Support::yes();
}

Choice Tiling::choice() const {
  return {text("{}rows{}_splits{}", warpgroups ? "" : "warps_", rows, splits),
          {rows, splits, warpgroups ? 1 : 0}};
}

Tiling Tiling::of(const Choice& choice) {
  return {static_cast<int>(choice.data[0]), static_cast<int>(choice.data[1]), choice.data[2] != 0};
}

std::vector<Tiling> tilings(const Case& problem, const Weight& weight, int64_t matrices,
                            int64_t rows, int most_splits) {
  std::vector<std::pair<double, Tiling>> timed;
  const auto offer = [&](std::span<const int> all_rows, bool warpgroups) {
    for (const int own : all_rows) {
      for (int splits = 1; splits <= most_splits; ++splits) {
        const Tiling tiling{own, splits, warpgroups};
        const Layout layout = layout_of(weight, tiling);
        const int64_t partials =
            4 * splits * std::min<int64_t>(rows, own) *
            Params{.owner_warps = Divisor(owner_warps(tiling))}.partials_stride();
        const int64_t blocks = matrices * divide_up<int64_t>(rows, own) * splits *
                               divide_up<int64_t>(weight.columns, tile_columns);
        if (splits > 1 && (splits * layout.step_k() > weight.k ||
                           blocks > 8 * int64_t{problem.gpu->multiprocessors} ||
                           (warpgroups ? partials > layout.pipeline_bytes() : matrices > 1))) {
          continue;
        }
        // Where both exist, the instances with mma.sync are only there to be forced or tuned.
        timed.emplace_back(cycles(problem, weight, tiling, matrices, rows) * (warpgroups ? 1 : 4),
                           tiling);
      }
      if (own >= rows) break;
    }
  };
  if (problem.gpu->compute_capability == 90) offer(warpgroup_rows, true);
  offer(warp_rows, false);
  std::ranges::stable_sort(timed, {}, &std::pair<double, Tiling>::first);
  std::vector<Tiling> all;
  all.reserve(timed.size());
  for (const auto& [time, tiling] : timed) all.push_back(tiling);
  return all;
}

Gemm::Gemm(const Case& problem, const Weight& weight, Tiling tiling, int64_t row_tiles,
           Params params) {
  const TensorDesc& values = problem.inputs[Weight::values];
  const auto in_vectors = [&](int64_t stride) {
    return stride * static_cast<int64_t>(size_of(values.dtype)) / vector_bytes;
  };
  const Layout layout = layout_of(weight, tiling);
  const Epilogue& epilogue = params.epilogue;
  params.tile_rows = tiling.rows;
  params.has_input_maps =
      tiling.warpgroups && params.routing == Routing::none && params.input_stride * 8 >= weight.k;
  params.k = static_cast<int>(weight.k);
  params.steps = divide_up(params.k, layout.step_k());
  params.row_tiles = Divisor(row_tiles);
  params.column_tiles = Divisor(divide_up<int64_t>(epilogue.pairs(), tile_pairs));
  params.splits = Divisor(tiling.splits);
  params.owner_warps = Divisor(owner_warps(tiling));
  params.in_vectors = epilogue.kind == Epilogue::Kind::qkv
                          ? QkvWriter::takes_vectors(problem, 4)
                          : epilogue.columns % 4 == 0 && epilogue.distance % 4 == 0;
  params.row_threads = Divisor(params.owner_warps * warp_pairs / (params.in_vectors ? 4 : 1));
  params.prefetches = params.prefetches && weight.is_constant;
  params.weight_stride = in_vectors(values.strides[values.rank() - 2]);
  params.expert_stride = values.rank() == 3 ? in_vectors(values.strides[0]) : 0;
  params.groups = static_cast<int>(weight.groups);
  params.scales_sums = weight.scales_sums();
  if (problem.has(Weight::scales)) params.scale_type = problem.inputs[Weight::scales].dtype;
  if (weight.groups > 1) params.group_pieces = Divisor(weight.k / weight.groups / piece_k);

  const DType dtype = problem.inputs[0].dtype;
  const Kernel kernel = !tiling.warpgroups    ? warp_kernel(dtype, layout)
                        : dtype == DType::f16 ? f16_warpgroup_kernel(layout)
                                              : bf16_warpgroup_kernel(layout);
  const unsigned tiles = blocks_for(row_tiles * params.column_tiles, 1);
  gemm_ = {kernel,  tiles * tiling.splits,
           threads, layout.pipeline_bytes() + sizeof(BlockState),
           params,  tiling.warpgroups ? tiling.splits : 1};
  gemm_.load();
  if (tiling.warpgroups || tiling.splits == 1) return;
  summing_ = {summing_kernel(dtype), tiles, threads};
  summing_.load();
  scratch_bytes_ = sizeof(float) * gemm_.blocks * tiling.rows * params.partials_stride();
}

Params Gemm::bound(const Arguments& arguments) const {
  Params params = gemm_.params;
  params.input = arguments.input<uint4>(0);
  params.weight = arguments.input<uint4>(Weight::values);
  params.scales = arguments.input<void>(Weight::scales);
  params.zero_points = arguments.input<std::uint8_t>(Weight::zero_points);
  if (scratch_bytes_ > 0) params.partials = static_cast<float*>(arguments.scratch);
  params.fault = arguments.fault;
  if (!params.has_input_maps) return params;
  params.input_maps = {
      {params.input, 2, {params.k, params.rows}, {int64_t{params.input_stride} * 8}},
      params.tile_rows};
  return params;
}

void Gemm::launch(const Params& params, bool dependent, Stream stream) const {
  gemm_.launch(params, dependent, stream);
  if (summing_.kernel != nullptr) summing_.launch(params, dependent, stream);
}

}  // namespace runner::cuda::mixed
