#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <curand.h>

#include <algorithm>

#include "src/base/arithmetic.h"
#include "src/device/cuda/check.h"
#include "src/device/cuda/stubs.h"
#include "src/device/gpu.h"

RUNNER_STUB(curand, curandCreateGenerator)
RUNNER_STUB(curand, curandDestroyGenerator)
RUNNER_STUB(curand, curandGenerateNormal)
RUNNER_STUB(curand, curandSetPseudoRandomGeneratorSeed)

namespace runner::gpu {
namespace {

constexpr int threads = 256;
constexpr std::int64_t chunk = std::int64_t{1} << 22;

void check(curandStatus_t status) {
  if (status != CURAND_STATUS_SUCCESS) {
    fail(Code::device, "cuRAND failed with status {}", static_cast<int>(status));
  }
}

__global__ void narrow(void* to, DType dtype, const float* from, int count) {
  const auto i = static_cast<int>(blockIdx.x * threads + threadIdx.x);
  if (i >= count) return;
  if (dtype == DType::f32) static_cast<float*>(to)[i] = from[i];
  if (dtype == DType::f16) static_cast<__half*>(to)[i] = __half(from[i]);
  if (dtype == DType::bf16) static_cast<__nv_bfloat16*>(to)[i] = __nv_bfloat16(from[i]);
  if (dtype == DType::f8e4m3) static_cast<__nv_fp8_e4m3*>(to)[i] = __nv_fp8_e4m3(from[i]);
}

}  // namespace

void fill_normal(void* data, DType dtype, std::int64_t count, std::uint64_t seed, float mean,
                 float deviation) {
  const RelaxedCapture relaxed;
  curandGenerator_t generator = nullptr;
  check(stub::curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_PHILOX4_32_10));
  const std::shared_ptr<void> owned(
      generator, [](curandGenerator_t done) { stub::curandDestroyGenerator(done); });
  check(stub::curandSetPseudoRandomGeneratorSeed(generator, seed));

  // cuRAND draws f32 values, and only in pairs.
  const auto pairs = [](std::int64_t values) { return round_up<std::size_t>(values, 2); };
  const auto staging = allocate(pairs(std::min(count, chunk)) * sizeof(float));
  auto* values = static_cast<float*>(staging.get());
  for (std::int64_t at = 0; at < count; at += chunk) {
    const auto part = static_cast<int>(std::min(chunk, count - at));
    check(stub::curandGenerateNormal(generator, values, pairs(part), mean, deviation));
    narrow<<<divide_up(part, threads), threads>>>(static_cast<char*>(data) + at * size_of(dtype),
                                                  dtype, values, part);
    check(cudaGetLastError(), "converting random values");
  }
  synchronize(nullptr);
}

}  // namespace runner::gpu
