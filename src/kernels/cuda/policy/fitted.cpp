// The coefficients of the cost models, as `opsrunner_policies fit` prints them. They are fitted to
// an H200.
#include "src/kernels/cuda/policy/attention.h"
#include "src/kernels/cuda/policy/gemm.h"
#include "src/kernels/cuda/policy/general_conv.h"

namespace runner::cuda::policy {

const GemmCoefficients fitted_gemm_coefficients{
    {0.445, 0.121, 0.00991, 0.592, 0.492, 0.468, 0.192, 0.75, 7.28e-05},
    {3.89, 0.673, 2.97, 0.29, 0.169, 1.55, 0.646, 1.03},
    {1.82,   0.0149, 0.00679, 0.999,   0.00613, 0.0101, 1.44,  1.01,   0.00244,
     0.0216, 0.0693, 0.0761,  0.00482, 0.0956,  0.328,  0.778, 0.662,  0.000246,
     0.358,  2,      0.00137, 0.0179,  1.26,    0.0117, 0.01,  0.0796, 3.35},
    {1.4, 0.284, 0.0694, 0.154, 0.153, 0.29, 0.00321, 0.64, 0.0423, 8.82, 1.54}};

const AttentionCoefficients fitted_attention_coefficients{
    {2.97, 1.48, 0.0113, 0.201, 0.0294, 0.241, 0.000355, 0.933, 0.434},
    {2.01, 0.391, 0.0186, 0.267, 0.000776, 1.33}};

const GeneralConvCoefficients fitted_general_conv_coefficients{
    0.396, 0.131, 0.117, 0.132, 0.0125, 0.0837, 16.9, 0.225, 0.969, 1.09, 0.0535};

}  // namespace runner::cuda::policy
