// The coefficients of the cost models, as `opsrunner_policies fit` prints them. They are fitted to
// an H200.
#include "src/kernels/cuda/policy/attention.h"
#include "src/kernels/cuda/policy/gemm.h"
#include "src/kernels/cuda/policy/general_conv.h"

namespace runner::cuda::policy {

const GemmCoefficients fitted_gemm_coefficients{
    {0.445, 0.121, 0.00991, 0.592, 0.492, 0.468, 0.192, 0.75, 7.28e-05},
    {3.89, 0.673, 2.97, 0.29, 0.169, 1.55, 0.646, 0.97},
    {1.82,   0.0149, 0.00679, 0.999,   0.00613, 0.0101, 1.44,  1.01,   0.00244,
     0.0216, 0.0693, 0.0761,  0.00482, 0.0956,  0.328,  0.778, 0.662,  0.000246,
     0.358,  2,      0.00137, 0.0179,  1.26,    0.0117, 0.01,  0.0796, 3.35},
    {1.4, 0.284, 0.0694, 0.154, 0.153, 0.29, 0.00321, 0.64, 0.0423, 8.82, 1.54}};

const AttentionCoefficients fitted_attention_coefficients{
    {2.84, 1.38, 0.0144, 0.261, 0.0285, 0.16, 0.000257, 0.939, 0.437},
    {2.32, 0.462, 0.00406, 0.303, 0.000868, 1.34}};

const GeneralConvCoefficients fitted_general_conv_coefficients{
    0.396, 0.131, 0.117, 0.132, 0.0125, 0.0837, 16.9, 0.225, 0.969, 1.09, 0.0535};

}  // namespace runner::cuda::policy
