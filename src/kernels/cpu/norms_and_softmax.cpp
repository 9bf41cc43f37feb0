#include <cmath>
#include <limits>

#include "src/kernels/cpu/cpu.h"

// The norms, softmax and argmax.
namespace runner::cpu {
namespace {

/// Reads axes [first, last) of an input, from `offset` on, in row-major order.
template <class Number>
void load_axes(const Arguments& arguments, std::size_t input, std::int64_t offset,
               std::size_t first, std::size_t last, Number* values) {
  const TensorDesc& desc = arguments.problem.inputs[input];
  const Loop<1> loop = axes_loop<1>({&desc}, first, last);
  for (std::int64_t at = 0; at < loop.count; at += loop.inner_size()) {
    load_elements(arguments.inputs[input], desc.dtype, offset + loop.offsets(at)[0],
                  loop.inner_strides()[0], loop.inner_size(), values + at);
  }
}

Prepared prepare_norm(const Case& problem, const Choice& /*choice*/) {
  const NormShape shape(problem);
  return Prepared::of(shape, 2 * shape.width * sizeof(float) + worker_scratch(shape.width));
}

void norm(const Arguments& arguments, Stream /*stream*/) {
  const auto& shape = arguments.data<NormShape>();
  const Case& problem = arguments.problem;
  const TensorDesc& input = problem.inputs[0];
  const std::int64_t width = shape.width;
  auto* weight = static_cast<float*>(arguments.scratch);
  float* bias = weight + width;
  std::fill_n(weight, width, 1.F);
  std::fill_n(bias, width, 0.F);
  if (problem.has(1)) load_axes(arguments, 1, 0, 0, problem.inputs[1].rank(), weight);
  if (problem.has(2)) load_axes(arguments, 2, 0, 0, problem.inputs[2].rank(), bias);

  const Loop<1> rows = axes_loop<1>({&input}, 0, shape.first_axis);
  for_each(arguments, rows.count, 8 * width, [&](std::int64_t row, int worker) {
    float* x = worker_part(bias + width, width, worker);
    load_axes(arguments, 0, rows.offsets(row)[0], shape.first_axis, input.rank(), x);
    double sum = 0;
    for (std::int64_t i = 0; shape.centred && i < width; ++i) sum += x[i];
    const auto mean = static_cast<float>(sum / static_cast<double>(width));
    for (std::int64_t i = 0; i < width; ++i) x[i] -= mean;
    const float scale = 1 / std::sqrt(dot(x, x, width) / static_cast<float>(width) + shape.eps);
    for (std::int64_t i = 0; i < width; ++i) x[i] = x[i] * scale * weight[i] + bias[i];
    store_elements(arguments.outputs[0], input.dtype, row * width, 1, width, x);
  });
}

/// The axes [first, last) that softmax or argmax works along.
struct Along {
  std::size_t first = 0;
  std::size_t last = 0;
  std::int64_t width = 1;
};

Prepared prepare_along(const Case& problem, const Choice& /*choice*/) {
  const TensorDesc& input = problem.inputs[0];
  const auto axis = reduced_axis(problem);
  const Along along =
      axis ? Along{*axis, *axis + 1, input.shape[*axis]} : Along{0, input.rank(), input.numel()};
  // Integers are loaded as i64, which takes twice the room of a float.
  return Prepared::of(along, worker_scratch(along.width * (is_floating(input.dtype) ? 1 : 2)));
}

void softmax(const Arguments& arguments, Stream /*stream*/) {
  const auto& along = arguments.data<Along>();
  const TensorDesc& input = arguments.problem.inputs[0];
  const TensorDesc& output = arguments.problem.outputs[0];
  const Loop<2> rows = axes_loop<2>({&input, &output}, 0, input.rank(), along.first);
  for_each(arguments, rows.count, 16 * along.width, [&](std::int64_t row, int worker) {
    const auto offsets = rows.offsets(row);
    float* x = worker_part(arguments.scratch, along.width, worker);
    load_axes(arguments, 0, offsets[0], along.first, along.last, x);
    const float greatest = *std::max_element(x, x + along.width);
    double sum = 0;
    for (std::int64_t i = 0; i < along.width; ++i) sum += x[i] = std::exp(x[i] - greatest);
    for (std::int64_t i = 0; i < along.width; ++i) x[i] /= static_cast<float>(sum);
    store_elements(arguments.outputs[0], output.dtype, offsets[1],
                   output.rank() == 0 ? 1 : output.strides[along.first], along.width, x);
  });
}

template <class Number>
void argmax_as(const Arguments& arguments) {
  const auto& along = arguments.data<Along>();
  const TensorDesc& input = arguments.problem.inputs[0];
  const bool all_axes = along.last - along.first == input.rank();
  const Loop<1> rows = axes_loop<1>({&input}, 0, all_axes ? 0 : input.rank(), along.first);
  for_each(arguments, rows.count, along.width, [&](std::int64_t row, int worker) {
    Number* x = static_cast<Number*>(arguments.scratch) + worker * along.width;
    load_axes(arguments, 0, rows.offsets(row)[0], along.first, along.last, x);
    std::int64_t best = 0;
    for (std::int64_t i = 1; i < along.width && !std::isnan(x[best]); ++i) {
      if (std::isnan(x[i]) || x[i] > x[best]) best = i;
    }
    arguments.output<std::int64_t>(0)[row] = best;
  });
}

void argmax(const Arguments& arguments, Stream /*stream*/) {
  is_floating(arguments.problem.inputs[0].dtype) ? argmax_as<float>(arguments)
                                                 : argmax_as<std::int64_t>(arguments);
}

}  // namespace

void add_norm_and_softmax_kernels(KernelDefs& defs) {
  for (const auto op : {ops::RmsNorm::name, ops::LayerNorm::name}) {
    defs.push_back(reference(op, {.prepare = prepare_norm, .launch = norm}));
  }
  defs.push_back(reference(ops::Softmax::name, {.prepare = prepare_along, .launch = softmax}));
  defs.push_back(reference(ops::Argmax::name, {.prepare = prepare_along, .launch = argmax}));
}

}  // namespace runner::cpu
