#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>

#include "runner/device.h"
#include "runner/dtype.h"

// cuDNN's fused attention. Only cudnn_sdpa.cpp includes cudnn-frontend, which is slow to compile.
namespace runner::cudnn {

struct Handles;

struct SdpaProblem {
  struct Operand {
    std::array<std::int64_t, 4> shape{};  ///< [batch, heads, tokens, size]
    std::array<std::int64_t, 4> strides{};
  };

  DType dtype = DType::f16;
  std::array<Operand, 4> operands{};  ///< The query, key, value and output.
  float scale = 1;
  bool causal = false;
  /// If set, the shapes are only upper bounds, and tensors give each item's lengths and offsets.
  bool ragged = false;

  [[nodiscard]] std::string key() const;
};

struct SdpaAddresses {
  std::array<const void*, 4> operands{};
  std::array<const std::int64_t*, 4> offsets{};  ///< [batch + 1] each, in elements.
  const std::int32_t* query_lengths = nullptr;
  const std::int32_t* kv_lengths = nullptr;
  void* scratch = nullptr;
};

class Sdpa {
 public:
  /// Throws Code::unsupported if cuDNN declines. cudnn-frontend reports a transient failure in the
  /// same way, so a refusal is not cached for the whole bucket.
  Sdpa(std::shared_ptr<Handles> handles, const SdpaProblem& problem, int compute_capability);
  Sdpa(const Sdpa&) = delete;
  Sdpa& operator=(const Sdpa&) = delete;
  ~Sdpa();

  [[nodiscard]] std::size_t scratch_bytes() const { return scratch_bytes_; }
  void launch(const SdpaAddresses& addresses, Stream stream) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace runner::cudnn
