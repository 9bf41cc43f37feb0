#pragma once

#include "src/kernels/kernel_defs.h"

namespace runner {

/// The kernels that this build has for a backend.
KernelDefs builtin_kernels(Backend backend);

/// Compiles the generated kernels of these cases side by side, so that preparing them later does
/// not compile one after the other. Of a case's tensors, only the types and shapes matter.
void compile_ahead(std::span<const Case> regions);

namespace cpu {
void add_convolution_kernels(KernelDefs& defs);
void add_image_kernels(KernelDefs& defs);
void add_serving_kernels(KernelDefs& defs);
void add_elementwise_kernels(KernelDefs& defs);
void add_gemm_kernels(KernelDefs& defs);
void add_norm_and_softmax_kernels(KernelDefs& defs);
void add_attention_kernel(KernelDefs& defs);
void add_sequence_kernels(KernelDefs& defs);
void add_reduce_and_index_kernels(KernelDefs& defs);
void add_quantised_kernels(KernelDefs& defs);
void add_collective_kernels(KernelDefs& defs);
void add_portable_kernels(KernelDefs& defs);
void add_integer_matmul_kernel(KernelDefs& defs);
}  // namespace cpu

namespace cuda {
void add_pool_kernel(KernelDefs& defs);
void add_interpolate_kernel(KernelDefs& defs);
void add_pad_kernel(KernelDefs& defs);
void add_concat_kernel(KernelDefs& defs);
void add_channel_norm_kernels(KernelDefs& defs);
void add_nhwc_group_norm_kernel(KernelDefs& defs);
void add_fallback_conv_kernel(KernelDefs& defs);
void add_depthwise_conv_kernel(KernelDefs& defs);
void add_tiled_depthwise_conv_kernel(KernelDefs& defs);
void add_grouped_conv_kernel(KernelDefs& defs);
void add_gemv_conv_kernel(KernelDefs& defs);
void add_few_channel_conv_kernel(KernelDefs& defs);
void add_implicit_gemm_conv_kernel(KernelDefs& defs);
void add_warpgroup_conv_kernel(KernelDefs& defs);
void add_general_conv_kernel(KernelDefs& defs);
void add_cache_write_kernels(KernelDefs& defs);
void add_sample_kernel(KernelDefs& defs);
void add_elementwise_kernels(KernelDefs& defs);
void add_transpose_kernel(KernelDefs& defs);
void add_matvec_kernels(KernelDefs& defs);
void add_mixed_gemm_kernel(KernelDefs& defs);
void add_expert_gemm_kernel(KernelDefs& defs);
void add_routing_kernel(KernelDefs& defs);
void add_hidden_rows_kernel(KernelDefs& defs);
void add_latent_attention_kernel(KernelDefs& defs);
void add_empty_gemm_kernels(KernelDefs& defs);
void add_norm_kernels(KernelDefs& defs);
void add_softmax_kernel(KernelDefs& defs);
void add_argmax_kernel(KernelDefs& defs);
void add_reduction_kernels(KernelDefs& defs);
void add_column_sum_kernel(KernelDefs& defs);
void add_cumsum_kernel(KernelDefs& defs);
void add_sort_kernels(KernelDefs& defs);
void add_selection_kernels(KernelDefs& defs);
void add_indexed_copy_kernels(KernelDefs& defs);
void add_rope_kernel(KernelDefs& defs);
void add_mask_lengths_kernel(KernelDefs& defs);
void add_fallback_attention_kernel(KernelDefs& defs);
void add_flash_attention_kernels(KernelDefs& defs);
void add_f32_attention_kernel(KernelDefs& defs);
void add_short_attention_kernel(KernelDefs& defs);
void add_quantised_kernels(KernelDefs& defs);
void add_rope_cache_kernel(KernelDefs& defs);
void add_portable_kernels(KernelDefs& defs);
void add_integer_matmul_kernel(KernelDefs& defs);
void add_recurrent_kernels(KernelDefs& defs);
void add_nms_kernel(KernelDefs& defs);
void add_chain_kernel(KernelDefs& defs);
void add_row_region_kernel(KernelDefs& defs);
void add_cublaslt_kernels(KernelDefs& defs);
// These three are built on the kernels of cuBLASLt or on the copy kernel, so they come after those.
void add_unaligned_gemm_kernel(KernelDefs& defs);
void add_rescaled_gemm_kernel(KernelDefs& defs);
void add_patch_conv_kernel(KernelDefs& defs);
void add_cudnn_attention_kernel(KernelDefs& defs);
void add_nccl_kernels(KernelDefs& defs);

void compile_regions(std::span<const Case> regions);
}  // namespace cuda

namespace cuda::sm90 {
void add_router_kernel(KernelDefs& defs);
void add_skinny_gemm_kernel(KernelDefs& defs);
void add_split_k_gemm_kernel(KernelDefs& defs);
void add_persistent_gemm_kernel(KernelDefs& defs);
void add_tile_gemm_kernel(KernelDefs& defs);
void add_persistent_attention_kernel(KernelDefs& defs);
void add_one_pass_attention_kernel(KernelDefs& defs);
}  // namespace cuda::sm90

namespace cudnn {
void add_engine_conv_kernel(KernelDefs& defs);
void add_classic_conv_kernel(KernelDefs& defs);
}  // namespace cudnn

}  // namespace runner
