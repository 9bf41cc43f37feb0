#pragma once

#include <cmath>

#include "src/kernels/common/portable/operands.h"

namespace runner {

struct alignas(16) Box {
  float x1, y1, x2, y2;
};

/// nms on contiguous operands. The scratch has room for each list's kept boxes.
struct Suppression {
  enum Input : std::uint8_t { boxes, threshold, counts, limit };

  explicit Suppression(const Case& problem)
      : lists(problem.inputs[boxes].shape[0]), length(problem.inputs[boxes].shape[1]) {}

  [[nodiscard]] std::size_t scratch_bytes() const { return lists * length * sizeof(Box); }

  [[nodiscard]] RUNNER_HOST_DEVICE Box box(const portable::Operands& x, std::int64_t list,
                                           std::int64_t i) const {
    const std::int64_t at = (list * length + i) * 4;
    const portable::AnyTensor& all = x.inputs[boxes];
    return {all.load(at), all.load(at + 1), all.load(at + 2), all.load(at + 3)};
  }

  /// An entry of `counts` or `limit`, up to the length.
  [[nodiscard]] RUNNER_HOST_DEVICE std::int64_t bound(const portable::AnyTensor& given,
                                                      std::int64_t offset) const {
    const std::int64_t own = given ? given.load<std::int64_t>(offset) : length;
    return own < length ? own : length;
  }

  RUNNER_HOST_DEVICE static bool overlap(const Box& a, const Box& b, float most) {
    const float shared = times(fmaxf(fminf(a.x2, b.x2) - fmaxf(a.x1, b.x1), 0),
                               fmaxf(fminf(a.y2, b.y2) - fmaxf(a.y1, b.y1), 0));
    return shared / (times(a.x2 - a.x1, a.y2 - a.y1) + times(b.x2 - b.x1, b.y2 - b.y1) - shared) >
           most;
  }

  std::int64_t lists, length;

 private:
  /// Never fused with a sum, so that both backends decide a tie alike.
  RUNNER_HOST_DEVICE static float times(float a, float b) {
#ifdef __CUDA_ARCH__
    return __fmul_rn(a, b);
#else
    return a * b;
#endif
  }
};

}  // namespace runner
