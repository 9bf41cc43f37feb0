#include "src/kernels/cuda/primitives/any_dtype.cuh"
#include "src/kernels/cuda/primitives/launch.cuh"

namespace runner::cuda {
namespace {

struct Params {
  int64_t rows = 0;
  int64_t tokens = 0;
  int64_t row_stride = 0;
  int64_t token_stride = 0;
  DType dtype{};
  const void* mask = nullptr;
  std::int32_t* lengths = nullptr;
  FaultSink fault{};

  void bind(const Arguments& arguments) {
    mask = arguments.inputs[0];
    lengths = arguments.output<std::int32_t>(0);
    fault = arguments.fault;
  }
};

/// One warp per row. A row is valid if all its non-zeros come first, so the last one ends at their
/// count.
__global__ void mask_lengths(const __grid_constant__ Params p) {
  begin_kernel();
  for (int64_t row = blockIdx.x; row < p.rows; row += gridDim.x) {
    unsigned count = 0;
    unsigned end = 0;
    for (int64_t token = threadIdx.x; token < p.tokens; token += warp_size) {
      if (load_any<int64_t>(p.mask, p.dtype, row * p.row_stride + token * p.token_stride) != 0) {
        ++count;
        end = static_cast<unsigned>(token + 1);
      }
    }
    count = __reduce_add_sync(all_lanes, count);
    end = __reduce_max_sync(all_lanes, end);
    if (threadIdx.x != 0) continue;
    p.lengths[row] = static_cast<std::int32_t>(count);
    if (count != end) p.fault.report(row);
  }
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const TensorDesc& mask = problem.inputs[0];
  return prepared_launch<Params>(
      {mask_lengths,
       blocks_for(mask.shape[0], 1),
       warp_size,
       0,
       {mask.shape[0], mask.shape[1], mask.strides[0], mask.strides[1], mask.dtype}});
}

}  // namespace

void add_mask_lengths_kernel(KernelDefs& defs) {
  defs.push_back(own_kernel<Params>("cuda.mask_lengths", ops::MaskLengths::name,
                                    {.priority = 0,
                                     .supports = any_strides,
                                     .prepare = prepare,
                                     .describe_fault = describe_mask_fault}));
}

}  // namespace runner::cuda
