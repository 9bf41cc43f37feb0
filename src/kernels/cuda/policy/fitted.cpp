// The coefficients of the cost models, as `opsrunner_policies fit` prints them. They are fitted to
// an H200.
#include "src/kernels/cuda/policy/attention.h"
#include "src/kernels/cuda/policy/gemm.h"
#include "src/kernels/cuda/policy/general_conv.h"

namespace runner::cuda::policy {

const GemmCoefficients fitted_gemm_coefficients{
    {0.3, 0.147, 0.01, 1, 0.9, 0.6, 0.15, 0.5, 0.0001},
    {4, 0.6, 3, 0.25, 0.13, 1, 1, 0.96},
    {2,   0.0165, 0.002, 1,   0.006,   0.009, 1.1, 0.8,   0.005, 0.05,  0.05,  0.1,  0.01,
     0.1, 0.3,    0.6,   0.5, 0.00025, 0.3,   2,   0.001, 0.01,  0.003, 0.005, 0.02, 0.1},
    {1.3, 0.35, 0.09, 0.07, 0.1, 0.6, 0.02, 0.75, 0.03}};

const AttentionCoefficients fitted_attention_coefficients{
    {2.97, 1.48, 0.0113, 0.201, 0.0294, 0.241, 0.000355, 0.933, 0.434},
    {2.01, 0.391, 0.0186, 0.267, 0.000776, 1.33}};

const GeneralConvCoefficients fitted_general_conv_coefficients{1.5, 0.4,  0.03, 0.17, 0.02, 0.5,
                                                               8,   0.08, 0.5,  2.5,  0.05};

}  // namespace runner::cuda::policy
