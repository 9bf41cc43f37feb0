#include <algorithm>

#include "runner/ops.h"
#include "src/base/arithmetic.h"
#include "src/kernels/builtin.h"
#include "src/kernels/cuda/jit/generated.h"
#include "src/kernels/cuda/jit/row_frames.h"
#include "src/ops/fused/private_ops.h"

// nvrtc.rows: a region of rows as one kernel, which row_source.cpp generates and NVRTC compiles.
//
// A team of 1 to 512 threads takes one row of the first output. It works out which row of each
// frame belongs to that, loads all its inputs into registers, runs the steps with a rounding after
// each, and stores its rows of the outputs. Only the length of a row is compiled in.
namespace runner::jit {
namespace {

using AllParams = RowParams<Region::most_loads>;

static_assert(std::extent_v<decltype(AllParams::moves)> == Region::most_moves);
static_assert(std::extent_v<decltype(AllParams::outputs)> == Region::most_stores + 1);

struct RowLaunch {
  std::shared_ptr<const Module> module;
  unsigned blocks = 0;
  unsigned threads = 0;
  AllParams params{};
};

/// The shape of each frame.
std::vector<Shape> frame_shapes(const RowGeometry& geometry) {
  std::vector<Shape> shapes{to_shape(geometry.rows)};
  for (const RowMove& move : geometry.moves) {
    Shape& shape = shapes.emplace_back();
    for (const RowMove::Axis& axis : move.axes) shape.push_back(axis.size.value());
  }
  return shapes;
}

std::int64_t count_rows(const Shape& frame) { return TensorDesc(DType::u8, frame).numel(); }

RowMap map_of(const RowMove& move, const Shape& result, bool shifts) {
  RowMap map{};
  std::vector<RowMap::Axis> axes(result.size());
  std::int64_t stride = 1;
  for (std::size_t i = move.axes.size(); i-- > 0; stride *= move.axes[i].size.value()) {
    const auto& [size, result_axis, start, step] = move.axes[i];
    if (!shifts) map.offset += start.value() * stride;
    if (result_axis < 0) continue;
    const auto own = static_cast<std::uint32_t>(result[result_axis]);
    axes[result_axis] = {0, own, shifts ? static_cast<std::int32_t>(start.value()) : 0,
                         shifts ? static_cast<std::uint32_t>(size.value()) : own,
                         static_cast<std::uint32_t>(stride * step)};
  }
  const auto is_plain = [](const RowMap::Axis& axis) {
    return axis.shift == 0 && axis.limit == axis.size;
  };
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    RowMap::Axis* inner = map.count > 0 ? &map.axes[map.count - 1] : nullptr;
    if (inner != nullptr && is_plain(*inner) && is_plain(*axis) &&
        axis->stride == inner->stride * inner->size) {
      inner->limit = inner->size *= axis->size;
    } else {
      map.axes[map.count++] = *axis;
    }
  }
  for (RowMap::Axis& axis : std::span(map.axes, map.count))
    axis.reciprocal = UINT64_MAX / axis.size + 1;
  return map;
}

/// The input's rows, broadcast to its frame.
Loop<1> loop_over(const TensorDesc& input, const Shape& frame) {
  Loop<1> loop;
  loop.push(1, {});
  for (std::size_t axis = 0; axis < frame.size(); ++axis)
    loop.push(frame[axis], {broadcast_stride(input, axis, frame.size() + 1)});
  return loop;
}

bool has_aligned_vectors(const TensorDesc& input, std::int64_t vector) {
  return input.alignment >= std::min<std::size_t>(vector * size_of(input.dtype), max_alignment) &&
         std::all_of(input.strides.begin(), input.strides.end() - 1,
                     [&](std::int64_t stride) { return stride % vector == 0; });
}

/// Whether the region's own kernels read any layout, so that they are quicker than a copy.
bool only_reduces(const Region& region) {
  return std::ranges::none_of(region.steps, [](const Region::Step& step) {
    const std::string& op = step.op.name;
    return op == ops::LayerNorm::name || op == ops::RmsNorm::name ||
           op == ops::RotaryEmbedding::name;
  });
}

Support supports(const Case& problem) {
  const Region& region = *problem.op.region;
  for (const Shape& frame : frame_shapes(RowGeometry::of(problem.op))) {
    if (count_rows(frame) == 0 || count_rows(frame) > 1 << 30)
      return Support::no("it takes from 1 to 2^30 rows");
  }
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    const Case::Input& input = problem.inputs[i];
    if (input.rank() == 0 || input.shape.back() == 1) continue;
    if (input.strides.back() > 1 && !input.constant && only_reduces(region))
      return Support::no("it takes rows that lie together");
    if (input.strides.back() != 1 || !has_aligned_vectors(input, row_vector(region.width)))
      return Support::after_copy_of(i);
  }
  return supports_types(problem);
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const Region& region = *problem.op.region;
  const RowFrames frames(region);
  const RowGeometry geometry = RowGeometry::of(problem.op);
  const std::vector<Shape> shapes = frame_shapes(geometry);
  const Source source = row_source(problem);
  RowLaunch launch{module_for(source, problem)};
  launch.params.rows = static_cast<std::uint32_t>(count_rows(shapes[0]));
  launch.blocks = divide_up<std::int64_t>(launch.params.rows, source.block_items);
  launch.threads = source.threads;
  for (std::size_t move = 0; move < frames.moves.size(); ++move) {
    const std::string& kind = region.steps[frames.moves[move]].op.name;
    if (kind == RowMove::reshape) continue;
    const Shape& result = shapes[frames.of_values[region.loads + frames.moves[move]]];
    launch.params.moves[move] = map_of(geometry.moves[move], result, kind != RowMove::select);
  }
  for (std::size_t i = 0; i < problem.inputs.size(); ++i)
    launch.params.inputs[i] = walk_of(loop_over(problem.inputs[i], shapes[frames.of_values[i]]));
  return Prepared::of(std::move(launch));
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& prepared = arguments.data<RowLaunch>();
  AllParams params = prepared.params;
  std::ranges::copy(arguments.outputs, params.outputs);
  for (std::size_t i = 0; i < arguments.inputs.size(); ++i)
    params.inputs[i].data = arguments.inputs[i];
  prepared.module->launch(prepared.blocks, prepared.threads, &params, arguments.dependent, stream);
}

}  // namespace
}  // namespace runner::jit

void runner::cuda::add_row_region_kernel(KernelDefs& defs) {
  defs.push_back({.name = "nvrtc.rows",
                  .op = std::string(ops::RowRegion::name),
                  .priority = 0,
                  .supports = jit::supports,
                  .prepare = jit::prepare,
                  .launch = jit::launch,
                  .dependent_launch = true});
}
