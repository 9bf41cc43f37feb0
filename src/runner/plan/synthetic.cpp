#include "src/runner/plan/synthetic.h"

#include <algorithm>

#include "src/base/elements.h"
#include "src/base/loop.h"

namespace runner {
namespace {

/// All that the tensor spans, gaps included.
Tensor span_of(const Tensor& tensor) {
  return tensor.view(
      {tensor.dtype(), {static_cast<std::int64_t>(tensor.bytes() / size_of(tensor.dtype()))}});
}

void fill_indices(const Tensor& host, const IndexUse& use, std::uint64_t seed) {
  const std::int64_t limit = use.limit.value();
  const bool is_row = use.kind == IndexUse::Kind::row;
  const std::int64_t low = is_row ? 0 : limit;
  random_fill(span_of(host), seed, {.low = low, .high = std::max(limit, low + 1)});
  if (is_row || use.kind == IndexUse::Kind::length) return;
  const std::int64_t tokens = host.shape().empty() ? 1 : host.shape().back();
  const Loop<1> loop = axes_loop<1>({&host.desc()}, 0, host.desc().rank());
  for (std::int64_t i = 0; i < loop.count; ++i) {
    const std::int64_t value = use.kind == IndexUse::Kind::offsets
                                   ? limit * (i % tokens) / std::max<std::int64_t>(tokens - 1, 1)
                                   : std::max<std::int64_t>(limit - tokens + i % tokens, -1);
    store_element(host.data(), host.dtype(), loop.offsets(i)[0], value);
  }
}

}  // namespace

Tensor synthetic_tensor(const Context& context, const TensorDesc& desc,
                        const std::optional<IndexUse>& use, std::uint64_t seed) {
  Tensor tensor = context.empty(desc);
  const Tensor span = span_of(tensor);
  if (!use || is_floating(desc.dtype)) {
    random_fill(span, seed);
    return tensor;
  }
  const Tensor staged = Tensor::host(desc.dtype, span.shape());
  fill_indices(staged.view(desc), *use, seed);
  copy(span, staged);
  context.synchronize();
  return tensor;
}

}  // namespace runner
