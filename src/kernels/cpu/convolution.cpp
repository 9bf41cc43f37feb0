#include <cmath>

#include "src/base/arithmetic.h"
#include "src/kernels/builtin.h"
#include "src/kernels/common/conv_shape.h"
#include "src/kernels/cpu/cpu.h"

// Each result is the dot product of a filter and a patch, both laid out as [row, column, channel].
namespace runner::cpu {
namespace {

/// The patches of this many pixels stay in the cache while all filters are applied to them.
constexpr std::int64_t block_pixels = 16;

/// The scratch holds the filters, and then a block of patches for each worker.
Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const ConvShape shape(problem);
  const std::size_t filters = shape.output.channels * shape.gemm_k() * sizeof(float);
  return Prepared::of(shape, filters + worker_scratch(block_pixels * shape.gemm_k()));
}

void load_filter(const Arguments& arguments, const ConvShape& shape, std::int64_t channel,
                 float* filter) {
  for (std::int64_t r = 0; r < shape.weight.height; ++r) {
    for (std::int64_t s = 0; s < shape.weight.width; ++s, filter += shape.group_inputs) {
      load_elements(arguments.inputs[1], arguments.problem.inputs[1].dtype,
                    shape.filter_offset(channel) + shape.weight.offset({0, 0, r, s}),
                    shape.filter_stride(), shape.group_inputs, filter);
    }
  }
}

/// `at` holds an output pixel, and the first input channel of its group.
void load_patch(const Arguments& arguments, const ConvShape& shape, const Image::Place& at,
                float* patch) {
  const Image& input = shape.input;
  for (std::int64_t r = 0; r < shape.weight.height; ++r) {
    const std::int64_t y = shape.source(shape.y, input.height, at.y, r);
    for (std::int64_t s = 0; s < shape.weight.width; ++s, patch += shape.group_inputs) {
      const std::int64_t x = shape.source(shape.x, input.width, at.x, s);
      if (y < 0 || x < 0) {
        std::fill_n(patch, shape.group_inputs, 0.F);
      } else {
        load_elements(arguments.inputs[0], arguments.problem.inputs[0].dtype,
                      input.offset({at.n, at.c, y, x}), input.c_stride, shape.group_inputs, patch);
      }
    }
  }
}

/// A dot product that skips the gaps in a transposed convolution's patch. Their zeros are not real
/// operands, so they must not be multiplied by an infinite or NaN weight. `pixel` is an output
/// pixel.
float dot_without_gaps(const ConvShape& shape, std::int64_t pixel, const float* patch,
                       const float* filter) {
  const Image& output = shape.output;
  float sum = 0;
  for (std::int64_t tap = 0; tap < shape.weight.height * shape.weight.width; ++tap) {
    const std::int64_t y =
        shape.source(shape.y, shape.input.height, pixel / output.width % output.height,
                     tap / shape.weight.width);
    const std::int64_t x =
        shape.source(shape.x, shape.input.width, pixel % output.width, tap % shape.weight.width);
    const std::int64_t first = tap * shape.group_inputs;
    if (y >= 0 && x >= 0) sum += dot(patch + first, filter + first, shape.group_inputs);
  }
  return sum;
}

void convolve(const Arguments& arguments, Stream /*stream*/) {
  const auto& shape = arguments.data<ConvShape>();
  const Image& output = shape.output;
  const DType dtype = arguments.problem.outputs[0].dtype;
  const std::int64_t gemm_k = shape.gemm_k();
  auto* filters = static_cast<float*>(arguments.scratch);
  for_each(arguments, gemm_k == 0 ? 0 : output.channels, gemm_k, [&](std::int64_t channel, int) {
    load_filter(arguments, shape, channel, filters + channel * gemm_k);
  });

  const auto run_block = [&](std::int64_t block, int worker) {
    const std::int64_t group = block % shape.groups;
    const std::int64_t first = block / shape.groups * block_pixels;
    const std::int64_t pixels = std::min(block_pixels, output.pixels() - first);
    float* patches = worker_part(filters + output.channels * gemm_k, block_pixels * gemm_k, worker);
    for (std::int64_t i = 0; i < pixels && gemm_k > 0; ++i) {
      const std::int64_t row = (first + i) / output.width;
      load_patch(arguments, shape,
                 {row / output.height, group * shape.group_inputs, row % output.height,
                  (first + i) % output.width},
                 patches + i * gemm_k);
    }
    for (std::int64_t own = 0; own < shape.group_outputs; ++own) {
      const std::int64_t channel = group * shape.group_outputs + own;
      const float bias = arguments.problem.has(2) ? load_element<float>(arguments.inputs[2], dtype,
                                                                        channel * shape.bias_stride)
                                                  : 0;
      std::array<float, block_pixels> sums{};
      for (std::int64_t i = 0; i < pixels; ++i) {
        const float* patch = patches + i * gemm_k;
        const float* filter = filters + channel * gemm_k;
        sums[i] = dot(patch, filter, gemm_k) + bias;
        if (shape.transposed && std::isnan(sums[i]))
          sums[i] = dot_without_gaps(shape, first + i, patch, filter) + bias;
      }
      // The output is channels-last.
      store_elements(arguments.outputs[0], dtype, first * output.channels + channel,
                     output.channels, pixels, sums.data());
    }
  };
  for_each(arguments, divide_up(output.pixels(), block_pixels) * shape.groups,
           block_pixels * shape.group_outputs * (gemm_k + 1), run_block);
}

}  // namespace

void add_convolution_kernels(KernelDefs& defs) {
  for (const std::string_view op : convolution_ops) {
    defs.push_back(reference(op, {.prepare = prepare, .launch = convolve}));
  }
}

}  // namespace runner::cpu
