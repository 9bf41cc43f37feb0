#include "src/kernels/cuda/attention/ragged_schedule.cuh"

namespace runner::cuda {
namespace {

constexpr int threads = 256;

__global__ void __launch_bounds__(threads) schedule(const __grid_constant__ AttentionParams p) {
  begin_kernel();
  write_schedule(p, static_cast<int>(blockIdx.x));
}

}  // namespace

RaggedSchedule::RaggedSchedule(const Case& problem, int tile_rows, int min_rows) {
  AttentionParams params(problem);
  const int64_t token_bytes = static_cast<int64_t>(problem.outputs[0].bytes()) / params.tokens;
  const unsigned blocks =
      std::min<unsigned>(blocks_for(params.tokens * token_bytes, 8 * threads * vector_bytes),
                         problem.gpu->multiprocessors);
  params.schedule = {static_cast<int>(blocks), tile_rows, min_rows,
                     params.tokens * params.group / tile_rows + params.batch, token_bytes};
  launcher_ = {schedule, blocks, threads, 0, params};
  launcher_.load();
}

std::size_t RaggedSchedule::scratch_bytes() const {
  return round_up(launcher_.params.batch * sizeof(Sequence) + tile_count() * sizeof(RowTile),
                  std::size_t{vector_bytes});
}

void RaggedSchedule::launch(const Arguments& arguments, Stream stream) const {
  if (launcher_.kernel == nullptr) return;
  AttentionParams params = launcher_.params;
  params.bind(arguments);
  launcher_.launch(params, arguments.dependent, stream);
}

}  // namespace runner::cuda
