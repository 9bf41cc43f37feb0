#include "src/kernels/cuda/attention/sm90/attention_persistent.cuh"

namespace runner::cuda::sm90 {

template PersistentAttentionKernel persistent_attention_for<__nv_bfloat16>(std::size_t index);

}  // namespace runner::cuda::sm90
