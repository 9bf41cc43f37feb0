#include "src/kernels/cuda/conv/conv.cuh"
#include "src/kernels/cuda/primitives/any_dtype.cuh"

// cuda.conv_plain: the fallback for any convolution, with one thread for each output element.
namespace runner::cuda {
namespace {

constexpr int threads = 256;

struct Params : ConvAddresses {
  ConvShape shape;
};

template <class T>
__global__ void __launch_bounds__(threads) fallback_conv(const __grid_constant__ Params p) {
  begin_kernel();
  const ConvShape& shape = p.shape;
  const auto read = [](const void* data, int64_t offset) {
    return static_cast<float>(static_cast<const T*>(data)[offset]);
  };
  for (int64_t index = global_thread(); index < shape.output.count(); index += grid_threads()) {
    const Image::Place at = shape.output.place(index);
    const int64_t first_channel = at.c / shape.group_outputs * shape.group_inputs;
    const int64_t filter = shape.filter_offset(at.c);
    float sum = p.bias != nullptr ? read(p.bias, at.c * shape.bias_stride) : 0;
    for (int64_t r = 0; r < shape.weight.height; ++r) {
      const int64_t y = shape.source(shape.y, shape.input.height, at.y, r);
      for (int64_t s = 0; y >= 0 && s < shape.weight.width; ++s) {
        const int64_t x = shape.source(shape.x, shape.input.width, at.x, s);
        if (x < 0) continue;
        const int64_t pixel = shape.input.offset({at.n, first_channel, y, x});
        const int64_t tap = filter + shape.weight.offset({0, 0, r, s});
        float part = 0;
#pragma unroll 4
        for (int64_t c = 0; c < shape.group_inputs; ++c) {
          part += read(p.input, pixel + c * shape.input.c_stride) *
                  read(p.weight, tap + c * shape.filter_stride());
        }
        sum += part;
      }
    }
    if (p.residual != nullptr) sum += read(p.residual, shape.residual.offset(at));
    static_cast<T*>(p.output)[index] = static_cast<T>(activated(shape.activation, sum));
  }
}

/// Adjacent threads take adjacent filters, so a constant weight is repacked with filters innermost.
Support supports(const Case& problem) {
  if (problem.op.region) return Support::no("it interprets no activation steps");
  const ConvShape shape(problem);
  const Case::Input& weight = problem.inputs[1];
  const std::size_t filters = shape.transposed ? 1 : 0;
  if (!weight.constant || weight.numel() == 0 || weight.shape[filters] == 1 ||
      weight.strides[filters] == 1) {
    return Support::reluctantly();
  }
  return Support::after_copy_of(1, shape.transposed     ? Shape{0, 2, 3, 1}
                                   : weight.rank() == 3 ? Shape{1, 2, 0}
                                                        : Shape{1, 2, 3, 0});
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  return prepared_launch<Params>(
      {.kernel =
           with_float_type(problem.inputs[0].dtype, []<class T>(T) { return &fallback_conv<T>; }),
       .blocks = blocks_for(problem.outputs[0].numel(), threads),
       .threads = threads,
       .params = {{}, ConvShape(problem)}});
}

}  // namespace

void add_fallback_conv_kernel(KernelDefs& defs) {
  add_for_convolutions(
      defs, own_kernel<Params>(
                "cuda.conv_plain", "",
                {.priority = 0, .supports = supports, .prepare = prepare, .fallback = true}));
}

}  // namespace runner::cuda
