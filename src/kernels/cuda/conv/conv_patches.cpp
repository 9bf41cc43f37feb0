#include <array>

#include "runner/ops/nn.h"
#include "src/base/arithmetic.h"
#include "src/core/layout.h"
#include "src/kernels/common/conv_shape.h"
#include "src/kernels/common/inner_kernel.h"
#include "src/ops/fused/private_ops.h"

// cuda.conv_patches: a convolution whose windows tile the image, such as a vision transformer's
// patch embedding. One copy makes each patch a row of a matrix, and a GEMM multiplies that by the
// filters. A row keeps the order of the input's memory, so the copy moves whole runs.
namespace runner::cuda {
namespace {

using Def = std::shared_ptr<const KernelDef>;

bool has_channels_innermost(const ConvShape& shape) { return shape.input.c_stride == 1; }

/// The cases of the two steps. The matrix of patches lies at the start of the scratch.
struct Steps {
  explicit Steps(const Case& problem) {
    const ConvShape shape(problem);
    const Image& in = shape.input;
    const DType dtype = problem.inputs[0].dtype;
    Shape sizes{in.batch, shape.output.height, shape.output.width};
    Shape strides{in.n_stride, shape.y.stride * in.y_stride, shape.x.stride * in.x_stride};
    const auto add_axis = [&](std::int64_t size, std::int64_t stride) {
      sizes.push_back(size);
      strides.push_back(stride);
    };
    if (!has_channels_innermost(shape)) add_axis(in.channels, in.c_stride);
    add_axis(shape.weight.height, in.y_stride);
    add_axis(shape.weight.width, in.x_stride);
    if (has_channels_innermost(shape)) add_axis(in.channels, in.c_stride);
    TensorDesc patches(dtype, sizes, strides);
    patches.alignment = problem.inputs[0].alignment;
    gather = inner_case(problem, ops::Relayout{}, {canonical(patches)}, {dtype, sizes});
    matrix_bytes = round_up<std::size_t>(gather.outputs[0].bytes(), scratch_alignment);

    const std::int64_t filters = shape.output.channels;
    std::vector<TensorDesc> operands{{dtype, {shape.output.pixels(), shape.gemm_k()}},
                                     {dtype, {filters, shape.gemm_k()}}};
    if (problem.has(2)) operands.push_back(problem.inputs[2]);
    multiply = inner_case(problem, ops::Linear{}, operands,
                          {dtype, {shape.output.pixels(), filters}}, matrix_bytes);
  }

  Case gather;
  Case multiply;
  std::size_t matrix_bytes = 0;
};

struct Ready {
  InnerKernel gather;
  InnerKernel multiply;
  std::size_t matrix_bytes;
};

Support supports(const Case& problem) {
  const ConvShape shape(problem);
  const auto tiles = [](const ConvShape::Axis& axis, std::int64_t taps) {
    return axis.stride == taps && axis.padding == 0 && axis.dilation == 1;
  };
  if (shape.groups != 1 || shape.taps() == 1 || !tiles(shape.y, shape.weight.height) ||
      !tiles(shape.x, shape.weight.width)) {
    return Support::no("it takes windows that tile the image, without groups");
  }
  if (shape.input.count() == 0 || !fits_32_bits(problem)) {
    return Support::no("it takes from 1 to 2^31 elements");
  }
  if (has_channels_innermost(shape)) {
    if (!is_channels_last(problem, 1)) return after_channels_last_copy(problem, 1);
  } else if (!is_plain(problem.inputs[1])) {
    return Support::after_copy_of(1);
  }
  if (problem.has(2) && !is_plain(problem.inputs[2])) return Support::after_copy_of(2);
  // An implicit GEMM reads such an image in place.
  return shape.input.has_vectors_of(8) ? Support::reluctantly() : Support::yes();
}

/// Our own GEMM where it takes the case, and otherwise cuBLASLt.
struct Gemms {
  [[nodiscard]] const Def& of(const Case& multiply) const {
    return own->supports(multiply).supported ? own : library;
  }

  Def own;
  Def library;
};

Prepared prepare(const Def& copy, const Gemms& gemms, const Case& problem, const Choice& choice) {
  const Steps steps(problem);
  const Ready ready{
      {copy, steps.gather}, {gemms.of(steps.multiply), steps.multiply, choice}, steps.matrix_bytes};
  return Prepared::of(ready, ready.matrix_bytes + ready.multiply.scratch_bytes());
}

void launch(const Arguments& arguments, Stream stream) {
  const auto& [gather, multiply, matrix_bytes] = arguments.data<Ready>();
  gather.launch(arguments, arguments.inputs, arguments.scratch, stream);
  const std::array<const void*, 3> operands{arguments.scratch, arguments.inputs[1],
                                            arguments.input<void>(2)};
  multiply.launch(arguments, operands, arguments.outputs[0], stream,
                  static_cast<char*>(arguments.scratch) + matrix_bytes);
}

}  // namespace

void add_patch_conv_kernel(KernelDefs& defs) {
  const Def copy = kernel_among(defs, ops::Relayout::name);
  const Gemms gemms{kernel_among(defs, ops::Linear::name, "cuda.gemm_tiles"),
                    kernel_among(defs, ops::Linear::name, "cublaslt.matmul")};
  for (const std::string_view op : {ops::Conv1d::name, ops::Conv2d::name}) {
    defs.push_back({.name = "cuda.conv_patches",
                    .op = std::string(op),
                    .priority = 22,
                    .supports = supports,
                    .choices =
                        [gemms](const Case& problem, std::size_t most) {
                          const Steps steps(problem);
                          return gemms.of(steps.multiply)->choices(steps.multiply, most);
                        },
                    .prepare =
                        [copy, gemms](const Case& problem, const Choice& choice) {
                          return prepare(copy, gemms, problem, choice);
                        },
                    .launch = launch,
                    .dependent_launch = true});
  }
}

}  // namespace runner::cuda
