#include "runner/ops/quantized.h"

#include "src/kernels/builtin.h"
#include "src/kernels/common/quantization.h"
#include "src/kernels/cpu/cpu.h"

namespace runner::cpu {
namespace {

/// A reference kernel without `supports`, which therefore gets contiguous tensors.
KernelDef on_contiguous_tensors(std::string_view op, KernelDef def) {
  def = reference(op, std::move(def));
  def.supports = nullptr;
  return def;
}

quant::Groups groups_of(const Case& problem) {
  return problem.op.name == ops::Quantize::name
             ? quant::Groups(problem.inputs[0], problem.outputs[1])
             : quant::Groups(problem.outputs[0], problem.inputs[1]);
}

Prepared prepare_groups(const Case& problem, const Choice& /*choice*/) {
  return {worker_scratch(groups_of(problem).size)};
}

void quantize(const Arguments& arguments, Stream /*stream*/) {
  const Case& problem = arguments.problem;
  const quant::Groups groups = groups_of(problem);
  const std::int64_t size = groups.size;
  const DType format = problem.outputs[0].dtype;
  for_each(arguments, groups.count, size, [&](std::int64_t group, int worker) {
    float* x = worker_part(arguments.scratch, size, worker);
    load_elements(arguments.inputs[0], problem.inputs[0].dtype, group * size, 1, size, x);
    float above = 0;
    float below = 0;
    for (std::int64_t i = 0; i < size; ++i) {
      above = quant::Larger{}(x[i], above);
      below = quant::Larger{}(-x[i], below);
    }
    const DType scale_type = problem.outputs[1].dtype;
    store_element(arguments.outputs[1], scale_type, group, quant::scale_for(format, above, below));
    const auto scale = load_element<float>(arguments.outputs[1], scale_type, group);
    if (format != DType::u8) {
      for (std::int64_t i = 0; i < size; ++i) {
        x[i] = format == DType::i8 ? static_cast<float>(quant::to_int8(x[i], scale))
                                   : quant::ratio(x[i], scale);
      }
      return store_elements(arguments.outputs[0], format, group * size, 1, size, x);
    }
    const int zero = arguments.output<std::uint8_t>(2)[group] = quant::to_int4(below, scale, 0);
    for (std::int64_t i = 0; i < size; i += 2) {
      arguments.output<std::uint8_t>(0)[(group * size + i) / 2] =
          quant::to_int4(x[i], scale, zero) + 16 * quant::to_int4(x[i + 1], scale, zero);
    }
  });
}

void dequantize(const Arguments& arguments, Stream /*stream*/) {
  const Case& problem = arguments.problem;
  const quant::Groups groups = groups_of(problem);
  const std::int64_t size = groups.size;
  const DType format = problem.inputs[0].dtype;
  const DType dtype = problem.outputs[0].dtype;
  for_each(arguments, groups.count, size, [&](std::int64_t group, int worker) {
    float* x = worker_part(arguments.scratch, size, worker);
    if (format == DType::u8) {
      const int zero =
          problem.has(2) ? arguments.input<std::uint8_t>(2)[group] % 16 : quant::default_zero_point;
      const std::uint8_t* pairs = arguments.input<std::uint8_t>(0) + group * size / 2;
      for (std::int64_t i = 0; i < size; i += 2) {
        const int pair = pairs[i / 2];
        const int high = pair / 16;
        x[i] = static_cast<float>(pair % 16 - zero);
        x[i + 1] = static_cast<float>(high - zero);
      }
    } else {
      load_elements(arguments.inputs[0], format, group * size, 1, size, x);
    }
    const auto scale = load_element<float>(arguments.inputs[1], dtype, group);
    for (std::int64_t i = 0; i < size; ++i) x[i] *= scale;
    store_elements(arguments.outputs[0], dtype, group * size, 1, size, x);
  });
}

/// The scratch holds the input as floats, and then one row of the weight for each worker.
Prepared prepare_gemm(const Case& problem, const Choice& /*choice*/) {
  return {problem.inputs[0].numel() * sizeof(float) + worker_scratch(problem.inputs[1].shape[1])};
}

void scaled_linear(const Arguments& arguments, Stream /*stream*/) {
  const Case& problem = arguments.problem;
  const DType dtype = problem.outputs[0].dtype;
  const std::int64_t rows = problem.inputs[2].numel();
  const std::int64_t columns = problem.inputs[1].shape[0];
  const std::int64_t k = problem.inputs[1].shape[1];
  auto* input = static_cast<float*>(arguments.scratch);
  load_elements(arguments.inputs[0], DType::f8e4m3, 0, 1, rows * k, input);
  for_each(arguments, columns, rows * k, [&](std::int64_t column, int worker) {
    const float* weight =
        floats(arguments, 1, column * k, 1, k, worker_part(input + rows * k, k, worker));
    const float bias = problem.has(4) ? load_element<float>(arguments.inputs[4], dtype, column) : 0;
    for (std::int64_t row = 0; row < rows; ++row) {
      const float scale = arguments.input<float>(2)[row] * arguments.input<float>(3)[column];
      store_element(arguments.outputs[0], dtype, row * columns + column,
                    dot(input + row * k, weight, k) * scale + bias);
    }
  });
}

}  // namespace

void add_quantised_kernels(KernelDefs& defs) {
  defs.push_back(
      on_contiguous_tensors(ops::Quantize::name, {.prepare = prepare_groups, .launch = quantize}));
  defs.push_back(on_contiguous_tensors(ops::Dequantize::name,
                                       {.prepare = prepare_groups, .launch = dequantize}));
  defs.push_back(on_contiguous_tensors(ops::ScaledLinear::name,
                                       {.prepare = prepare_gemm, .launch = scaled_linear}));
}

}  // namespace runner::cpu
