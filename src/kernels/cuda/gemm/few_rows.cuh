#pragma once

#include "src/kernels/cuda/gemm/epilogue.cuh"

// What cuda.matvec and cuda.gemm_skinny share: their operands, and the checks of those.
namespace runner::cuda {

struct FewRowOperands {
  int rows = 0;
  int vectors = 0;           ///< 16-byte vectors in a row of the weight.
  int groups = 1;            ///< Scales in a row of the weight.
  int64_t input_stride = 0;  ///< In vectors.
  int64_t weight_stride = 0;
  bool normed = false;
  bool has_f32_scales = false;
  bool constant_weight = true;
  float eps = 0;
  float inverse_k = 0;
  const uint4* input = nullptr;
  const uint4* weight = nullptr;
  const uint4* norm_weight = nullptr;
  const void* scales = nullptr;
  const std::uint8_t* zero_points = nullptr;
  Epilogue epilogue{};

  FewRowOperands() = default;
  /// The case must have passed `supports`.
  FewRowOperands(const Case& problem, int elementwise_distance)
      : epilogue(problem, elementwise_distance) {
    using ops::At;
    const TensorDesc& x = problem.inputs[At::input];
    const TensorDesc& w = problem.inputs[At::weight];
    const auto in_vectors = [](const TensorDesc& desc, int64_t count) {
      return count * static_cast<int64_t>(size_of(desc.dtype)) / vector_bytes;
    };
    const auto norm_eps = problem.op.as<ops::FusedLinear>().norm_eps;
    rows = static_cast<int>(x.numel() / x.shape.back());
    vectors = static_cast<int>(in_vectors(w, w.shape[1]));
    input_stride = in_vectors(x, axes_loop<1>({&x}, 0, x.rank() - 1).inner_strides()[0]);
    weight_stride = in_vectors(w, w.strides[0]);
    normed = norm_eps.has_value();
    eps = static_cast<float>(norm_eps.value_or(0));
    inverse_k = 1 / static_cast<float>(x.shape.back());
    for (const std::size_t i : {At::weight, At::scales, At::zero_points})
      constant_weight = constant_weight && (!problem.has(i) || problem.inputs[i].constant);
    if (!problem.has(At::scales)) return;
    groups = static_cast<int>(problem.inputs[At::scales].shape[1]);
    has_f32_scales = problem.inputs[At::scales].dtype == DType::f32;
  }

  static Support supports(const Case& problem, int64_t max_rows) {
    using ops::At;
    const TensorDesc& x = problem.inputs[At::input];
    const TensorDesc& w = problem.inputs[At::weight];
    if (x.numel() == 0 || x.numel() > max_rows * x.shape.back())
      return Support::no(text("it takes up to {} rows", max_rows));
    if (w.numel() == 0 || !has_vector_rows(w) || std::max(w.shape[0], w.shape[1]) > INT32_MAX / 4)
      return Support::no("the weight's rows must be whole, aligned 16-byte vectors");
    if (problem.op.as<ops::FusedLinear>().norm_eps && x.dtype == DType::f16)
      return Support::no("an input that is not yet normalised may leave the range of f16");
    if (problem.has(At::scales) && x.dtype == DType::f32)
      return Support::no("it unpacks weights into f16 and bf16");
    if (problem.has(At::scales) && problem.inputs[At::scales].numel() > INT32_MAX)
      return Support::no("a size is above 32 bits");
    for (const std::size_t i : {At::scales, At::zero_points}) {
      if (problem.has(i) && !problem.inputs[i].is_contiguous()) return Support::after_copy_of(i);
    }
    if (!has_vector_rows(x) || axes_loop<1>({&x}, 0, x.rank() - 1).rank > 1)
      return Support::after_copy_of(At::input);
    if (problem.has(At::norm_weight) && !has_vector_rows(problem.inputs[At::norm_weight]))
      return Support::after_copy_of(At::norm_weight);
    return Epilogue::supports(problem);
  }

  void bind(const Arguments& arguments) {
    input = arguments.input<uint4>(ops::At::input);
    weight = arguments.input<uint4>(ops::At::weight);
    norm_weight = arguments.input<uint4>(ops::At::norm_weight);
    scales = arguments.input<void>(ops::At::scales);
    zero_points = arguments.input<std::uint8_t>(ops::At::zero_points);
    epilogue.bind(arguments);
  }
};

}  // namespace runner::cuda
