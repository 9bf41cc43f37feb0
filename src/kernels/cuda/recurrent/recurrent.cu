#include "src/kernels/common/recurrence.h"
#include "src/kernels/cuda/primitives/launch.cuh"

// cuda.recurrent: rnn, gru and lstm, with one launch for each step. The weight stays in the L2
// cache from step to step, and dependent launch hides most of each launch.
//
// A warp takes one unit for up to four sequences. Its lanes stride over the state, with a sum for
// each gate and sequence, and then one lane finishes each sequence.
namespace runner::cuda {
namespace {

constexpr int threads = 4 * warp_size;
constexpr int warp_items = 4;

struct Params {
  Recurrence op;
  portable::Operands operands{};
  Recurrence::Phase phase{};  ///< Without gates, the launch loads the first states.
};

template <class T>
__global__ void __launch_bounds__(threads) recurrent(const __grid_constant__ Params p) {
  const Recurrence& op = p.op;
  const int lane = static_cast<int>(threadIdx.x) % warp_size;
  const int64_t groups = divide_up<int64_t>(op.batch, warp_items);
  begin_kernel();
  if (p.phase.gate_count == 0) {
    for (int64_t unit = global_thread(); unit < op.units(); unit += grid_threads())
      op.begin(p.operands, unit);
    return;
  }
  for (int64_t task = global_thread() / warp_size; task < op.directions * groups * op.size;
       task += grid_threads() / warp_size) {
    Recurrence::Unit unit{task / op.size / groups, task / op.size % groups * warp_items,
                          task % op.size};
    const auto items = static_cast<int>(min(int64_t{warp_items}, op.batch - unit.item));
    const T* rows = static_cast<const T*>(p.operands.inputs[Recurrence::weight].data) +
                    op.row(unit, p.phase.first_gate) * op.size;
    const float* states =
        op.state(p.operands, p.phase) + (unit.direction * op.batch + unit.item) * op.size;
    float sums[warp_items][4]{};
#pragma unroll 4
    for (int64_t k = lane; k < op.size; k += warp_size) {
      float weights[4];
#pragma unroll
      for (int gate = 0; gate < 4; ++gate)
        weights[gate] =
            static_cast<float>(rows[min(gate, p.phase.gate_count - 1) * op.size * op.size + k]);
#pragma unroll
      for (int i = 0; i < warp_items * 4; ++i)
        sums[i / 4][i % 4] += weights[i % 4] * states[min(i / 4, items - 1) * op.size + k];
    }
    Recurrence::Sums own{};
#pragma unroll
    for (int i = 0; i < warp_items * 4; ++i) {
      const float total = i / 4 < items ? warp_reduce(sums[i / 4][i % 4], Sum{}) : 0;
      if (lane == i / 4) own[i % 4] = total;
    }
    unit.item += lane;
    if (lane < items) op.finish(p.operands, p.phase, unit, own);
  }
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const Recurrence op(problem);
  const int64_t tasks = op.directions * divide_up<int64_t>(op.batch, warp_items) * op.size;
  return prepared_launch<Params>(
      {with_float_type(problem.inputs[0].dtype, []<class T>(T) { return &recurrent<T>; }),
       blocks_for(tasks, threads / warp_size),
       threads,
       0,
       {op}},
      op.scratch_bytes());
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& launcher = arguments.data<Launcher<Params>>();
  Params p = launcher.params;
  p.operands = portable::Operands(arguments);
  launcher.launch(p, arguments.dependent, stream);
  launcher.params.op.for_each_phase([&](const Recurrence::Phase& phase) {
    p.phase = phase;
    launcher.launch(p, arguments.dependent, stream);
  });
}

}  // namespace

void add_recurrent_kernels(KernelDefs& defs) {
  for (const auto op : {ops::Rnn::name, ops::Gru::name, ops::Lstm::name}) {
    defs.push_back({.name = "cuda.recurrent",
                    .op = std::string(op),
                    .priority = 0,
                    .prepare = prepare,
                    .launch = launch,
                    .describe_fault = Recurrence::describe_fault,
                    .dependent_launch = true});
  }
}

}  // namespace runner::cuda
