#include "src/kernels/builtin.h"

#include "src/kernels/common/rotary.h"

namespace runner {

KernelDefs builtin_kernels(Backend backend) {
  KernelDefs defs;
  if (backend == Backend::cpu) {
    cpu::add_convolution_kernels(defs);
    cpu::add_image_kernels(defs);
    cpu::add_serving_kernels(defs);
    cpu::add_elementwise_kernels(defs);
    cpu::add_gemm_kernels(defs);
    cpu::add_quantised_kernels(defs);
    cpu::add_norm_and_softmax_kernels(defs);
    cpu::add_attention_kernel(defs);
    cpu::add_sequence_kernels(defs);
    cpu::add_rotary_kernel(defs);
    cpu::add_reduce_and_index_kernels(defs);
    cpu::add_collective_kernels(defs);
    cpu::add_portable_kernels(defs);
    cpu::add_integer_matmul_kernel(defs);
    return defs;
  }
#if RUNNER_WITH_CUDA
  cuda::add_pool_kernel(defs);
  cuda::add_interpolate_kernel(defs);
  cuda::add_pad_kernel(defs);
  cuda::add_concat_kernel(defs);
  cuda::add_channel_norm_kernels(defs);
  cuda::add_nhwc_group_norm_kernel(defs);
  cuda::add_fallback_conv_kernel(defs);
  cuda::add_depthwise_conv_kernel(defs);
  cuda::add_tiled_depthwise_conv_kernel(defs);
  cuda::add_grouped_conv_kernel(defs);
  cuda::add_gemv_conv_kernel(defs);
  cuda::add_few_channel_conv_kernel(defs);
  cuda::add_implicit_gemm_conv_kernel(defs);
  cuda::add_warpgroup_conv_kernel(defs);
  cuda::add_general_conv_kernel(defs);
  cuda::add_cache_write_kernels(defs);
  cuda::add_sample_kernel(defs);
  cuda::add_elementwise_kernels(defs);
  cuda::add_transpose_kernel(defs);
  cuda::add_chain_kernel(defs);
  cuda::add_row_region_kernel(defs);
  cuda::add_matvec_kernels(defs);
  cuda::add_mixed_gemm_kernel(defs);
  cuda::add_expert_gemm_kernel(defs);
  cuda::add_routing_kernel(defs);
  cuda::add_hidden_rows_kernel(defs);
  cuda::add_latent_attention_kernel(defs);
  cuda::add_empty_gemm_kernels(defs);
  cuda::add_quantised_kernels(defs);
  cuda::add_rope_cache_kernel(defs);
  cuda::add_norm_kernels(defs);
  cuda::add_softmax_kernel(defs);
  cuda::add_argmax_kernel(defs);
  cuda::add_reduction_kernels(defs);
  cuda::add_column_sum_kernel(defs);
  cuda::add_cumsum_kernel(defs);
  cuda::add_sort_kernels(defs);
  cuda::add_selection_kernels(defs);
  cuda::add_indexed_copy_kernels(defs);
  cuda::add_portable_kernels(defs);
  cuda::add_integer_matmul_kernel(defs);
  cuda::add_recurrent_kernels(defs);
  cuda::add_nms_kernel(defs);
  cuda::add_rope_kernel(defs);
  cuda::add_rotary_kernel(defs);
  cuda::add_mask_lengths_kernel(defs);
  cuda::add_fallback_attention_kernel(defs);
  cuda::add_flash_attention_kernels(defs);
  cuda::add_f32_attention_kernel(defs);
  cuda::add_short_attention_kernel(defs);
  cuda::sm90::add_persistent_attention_kernel(defs);
  cuda::sm90::add_one_pass_attention_kernel(defs);
  cuda::sm90::add_router_kernel(defs);
  cuda::sm90::add_skinny_gemm_kernel(defs);
  cuda::sm90::add_split_k_gemm_kernel(defs);
  cuda::sm90::add_persistent_gemm_kernel(defs);
  cuda::sm90::add_tile_gemm_kernel(defs);
  cuda::add_cublaslt_kernels(defs);
  cuda::add_unaligned_gemm_kernel(defs);
  cuda::add_rescaled_gemm_kernel(defs);
  cuda::add_patch_conv_kernel(defs);
#endif
#if RUNNER_WITH_CUDNN
  cudnn::add_engine_conv_kernel(defs);
  cudnn::add_classic_conv_kernel(defs);
  cuda::add_cudnn_attention_kernel(defs);
#endif
#if RUNNER_WITH_NCCL
  cuda::add_nccl_kernels(defs);
#endif
  return defs;
}

void compile_ahead([[maybe_unused]] std::span<const Case> regions) {
#if RUNNER_WITH_CUDA
  cuda::compile_regions(regions);
#endif
}

}  // namespace runner
