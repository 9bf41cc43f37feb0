#include "src/kernels/cuda/gemm/cublaslt_problem.h"

#include <algorithm>
#include <numeric>

#include "src/cache/key.h"
#include "src/core/layout.h"
#include "src/ops/fused/linear.h"

namespace runner::cublas {
namespace {

/// The workspace that NVIDIA recommends for sm_90. A plan reserves only what its algorithm needs.
constexpr std::size_t max_scratch = 32 << 20;

template <class Setter, class Descriptor, class Attribute, class T>
void set(const Setter& setter, Descriptor& descriptor, Attribute attribute, const T& value) {
  check(setter(&descriptor, attribute, static_cast<const void*>(&value), sizeof value),
        "describing a GEMM");
}

void set_scales(cublasLtMatmulDescOpaque_t& operation, const void* input, const void* weight) {
  set(stub::cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
      weight);
  set(stub::cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, input);
}

cublasLtEpilogue_t epilogue_of(Activation activation, bool bias) {
  if (activation == Activation::gelu_tanh)
    return bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  return bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

}  // namespace

std::optional<Storage> storage_of(std::int64_t rows, std::int64_t columns, std::int64_t row_stride,
                                  std::int64_t column_stride) {
  if ((row_stride == 1 || rows == 1) && (column_stride >= rows || columns == 1)) {
    return Storage{false, columns == 1 ? rows : column_stride};
  }
  if ((column_stride == 1 || columns == 1) && (row_stride >= columns || rows == 1)) {
    return Storage{true, rows == 1 ? columns : row_stride};
  }
  return std::nullopt;
}

Support supports_fp8_operands(const Case& problem) {
  // cuBLASLt's fp8 GEMM accumulates with fewer bits than f32 has.
  if (problem.outputs[0].dtype == DType::f32) return Support::no("it is too coarse for f32");
  if (problem.gpu->compute_capability < 89) return Support::no("this GPU has no fp8 arithmetic");
  const Shape& weight = problem.inputs[1].shape;
  if (weight[0] % 8 != 0 || weight[1] % 16 != 0) return Support::no("its rows are not aligned");
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    if (problem.has(i) && !is_plain(problem.inputs[i])) return Support::after_copy_of(i);
  }
  return Support::yes();
}

Gemm::Gemm(const Case& problem, const MatmulShape& shape)
    : element_bytes_(size_of(problem.outputs[0].dtype)),
      is_fp8_(problem.inputs[0].dtype == DType::f8e4m3),
      scaled_(is_fp8_ && problem.has(2)) {
  const DType dtype = problem.outputs[0].dtype;
  const cudaDataType type = dtype == DType::f32   ? CUDA_R_32F
                            : dtype == DType::f16 ? CUDA_R_16F
                                                  : CUDA_R_16BF;
  const auto compute = dtype == DType::f32 && problem.tf32 && !is_fp8_
                           ? CUBLAS_COMPUTE_32F_FAST_TF32
                           : CUBLAS_COMPUTE_32F;
  check(stub::cublasLtMatmulDescInit_internal(&operation_, sizeof operation_, compute, CUDA_R_32F),
        "describing a GEMM");
  const auto epilogue =
      epilogue_of(problem.op.as<ops::FusedLinear>().activation, problem.has(bias_input()));
  set(stub::cublasLtMatmulDescSetAttribute, operation_, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
  if (scaled_) {
    for (const auto mode : {CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE}) {
      set(stub::cublasLtMatmulDescSetAttribute, operation_, mode,
          CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F);
    }
    // The heuristic looks only at whether there are scales, and at their alignment.
    const auto* aligned = reinterpret_cast<const void*>(max_alignment);
    set_scales(operation_, aligned, aligned);
  }

  // `tensor` is the index in the batch loop: 0 for the output, 1 for a, and 2 for b.
  const auto describe = [&](cublasLtMatrixLayoutOpaque_t& layout, std::size_t tensor,
                            const TensorDesc& desc, std::int64_t rows, std::int64_t columns,
                            const Storage& storage) {
    if (storage.transposed) std::swap(rows, columns);
    check(stub::cublasLtMatrixLayoutInit_internal(&layout, sizeof layout,
                                                  is_fp8_ && tensor > 0 ? CUDA_R_8F_E4M3 : type,
                                                  rows, columns, storage.leading),
          "describing a matrix");
    set(stub::cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
        static_cast<std::int32_t>(shape.batch.inner_size()));
    std::size_t alignment = desc.alignment;
    if (shape.batch.count == 1) return static_cast<std::uint32_t>(alignment);
    set(stub::cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        shape.batch.inner_strides()[tensor]);
    for (int axis = 0; axis < shape.batch.rank; ++axis) {
      alignment = std::gcd(alignment, shape.batch.strides[axis][tensor] * element_bytes_);
    }
    return static_cast<std::uint32_t>(alignment);
  };
  const Storage b =
      storage_of(shape.columns, shape.k, shape.b_column, shape.b_k).value_or(Storage{});
  const Storage a = storage_of(shape.k, shape.rows, shape.a_k, shape.a_row).value_or(Storage{});
  set(stub::cublasLtMatmulDescSetAttribute, operation_, CUBLASLT_MATMUL_DESC_TRANSA,
      b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(stub::cublasLtMatmulDescSetAttribute, operation_, CUBLASLT_MATMUL_DESC_TRANSB,
      a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  alignments_[0] = describe(left_, 2, problem.inputs[1], shape.columns, shape.k, b);
  alignments_[1] = describe(right_, 1, problem.inputs[0], shape.k, shape.rows, a);
  alignments_[2] = alignments_[3] =
      describe(result_, 0, problem.outputs[0], shape.columns, shape.rows, {false, shape.columns});

  KeyWriter(key_)
      .number(type)
      .number(compute)
      .number(scaled_   ? 2
              : is_fp8_ ? 1
                        : 0)
      .number(epilogue)
      .numbers(alignments_)
      .number(a.transposed ? 1 : 0)
      .number(b.transposed ? 1 : 0)
      .number(shape.batch.count > 1 ? 1 : 0);
  kind_bytes_ = key_.size();
  KeyWriter(key_).numbers(std::array<std::int64_t, 8>{
      shape.rows, shape.columns, shape.k, shape.batch.inner_size(), a.leading, b.leading,
      shape.batch.count > 1 ? shape.batch.inner_strides()[1] : 0,
      shape.batch.count > 1 ? shape.batch.inner_strides()[2] : 0});
  calls_ = shape.batch;
  calls_.count /= calls_.inner_size();
  calls_.sizes[calls_.rank - 1] = 1;
}

std::vector<cublasLtMatmulHeuristicResult_t> Gemm::heuristics(const Handle& handle,
                                                              std::size_t most,
                                                              std::size_t scratch_limit) const {
  cublasLtMatmulPreferenceOpaque_t preference{};
  check(stub::cublasLtMatmulPreferenceInit_internal(&preference, sizeof preference), "choosing");
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    set(stub::cublasLtMatmulPreferenceSetAttribute, preference, attribute, value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::min(scratch_limit, max_scratch));
  // The other split-K reduction schemes round each partial sum to the output's type.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments_[0]);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments_[1]);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments_[2]);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments_[3]);

  std::vector<cublasLtMatmulHeuristicResult_t> results(most);
  int count = 0;
  const cublasStatus_t status = stub::cublasLtMatmulAlgoGetHeuristic(
      handle.get(), &operation_, &left_, &right_, &result_, &result_, &preference,
      static_cast<int>(most), results.data(), &count);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "choosing an algorithm");
  results.resize(count);
  return results;
}

std::optional<std::size_t> Gemm::scratch_bytes(const Handle& handle,
                                               const cublasLtMatmulAlgo_t& algorithm) const {
  cublasLtMatmulHeuristicResult_t result{};
  const cublasStatus_t status = stub::cublasLtMatmulAlgoCheck(
      handle.get(), &operation_, &left_, &right_, &result_, &result_, &algorithm, &result);
  return status == CUBLAS_STATUS_SUCCESS ? std::optional(result.workspaceSize) : std::nullopt;
}

Gemm Gemm::first_call() const {
  Gemm gemm = *this;
  gemm.calls_.count = 1;
  return gemm;
}

void Gemm::launch(const Handle& handle, const cublasLtMatmulAlgo_t& algorithm,
                  const Arguments& arguments, std::size_t scratch_bytes, Stream stream) const {
  // The bias pointer lives in the descriptor, so threads cannot share one.
  cublasLtMatmulDescOpaque_t operation = operation_;
  if (const void* bias = arguments.input<void>(bias_input())) {
    set(stub::cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }
  if (scaled_) set_scales(operation, arguments.inputs[2], arguments.inputs[3]);
  const char* residual = is_fp8_ ? nullptr : arguments.input<char>(ops::At::residual);
  const float alpha = 1;
  const float beta = residual != nullptr ? 1 : 0;
  for (std::int64_t call = 0; call < calls_.count; ++call) {
    const auto at = calls_.offsets(call);
    void* output = arguments.output<char>(0) + at[0] * element_bytes_;
    check(stub::cublasLtMatmul(
              handle.get(), &operation, &alpha, arguments.input<char>(1) + at[2] * element_bytes_,
              &left_, arguments.input<char>(0) + at[1] * element_bytes_, &right_, &beta,
              residual != nullptr ? residual + at[0] * element_bytes_ : output, &result_, output,
              &result_, &algorithm, arguments.scratch, scratch_bytes, stream),
          "multiplying");
  }
}

}  // namespace runner::cublas
