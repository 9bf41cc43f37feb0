#include "ops/reference/reference.h"

#include <array>
#include <cmath>
#include <stdexcept>
#include <utility>

namespace runner::test {

const Reference& reference_for(const std::string& op) {
  static const References all = [] {
    References merged = elementwise_references();
    merged.merge(nn_references());
    merged.merge(vision_references());
    merged.merge(quantised_references());
    merged.merge(general_references());
    merged.merge(serving_references());
    merged.merge(transformer_references());
    merged.merge(detection_references());
    merged.merge(recurrent_references());
    merged.merge(scan_references());
    merged.merge(view_references());
    return merged;
  }();
  const auto found = all.find(op);
  if (found == all.end()) throw std::invalid_argument("there is no reference for " + op);
  return found->second;
}

Results only(Array result) {
  Results results;
  results.push_back(std::move(result));
  return results;
}

std::vector<Sizes> lines_along(const Sizes& shape, const Sizes& axes) {
  Sizes outer = shape;
  Sizes inner(shape.size(), 1);
  for (const Index axis : axes) std::swap(outer[axis], inner[axis]);
  std::vector<Sizes> lines;
  for (const Index first : offsets(outer, dense_strides(shape)))
    lines.push_back(offsets(inner, dense_strides(shape), first));
  return lines;
}

Sizes named_places(const Array& x, Index axis, const Array& index) {
  Sizes strides = dense_strides(x.shape);
  const Index step = std::exchange(strides[axis], 0);
  Sizes places = offsets(index.shape, strides);
  for (Index i = 0; i < index.size(); ++i) {
    const Index own = index.integers[i];
    places[i] = own < 0 || own >= x.shape[axis] ? -1 : places[i] + own * step;
  }
  return places;
}

bool below(const Array& x, Index a, Index b) {
  if (!is_floating(x.dtype)) return x.integers[a] < x.integers[b];
  return !std::isnan(x[a]) && (std::isnan(x[b]) || x[a] < x[b]);
}

std::uint32_t philox_word(std::uint64_t seed, std::uint64_t position, std::uint64_t id) {
  constexpr std::uint64_t word = 0xFFFFFFFF;
  std::array<std::uint64_t, 4> c{id / 4, 0, position & word, position >> 32U};
  std::array<std::uint64_t, 2> key{seed & word, seed >> 32U};
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t a = c[0] * 0xD2511F53;
    const std::uint64_t b = c[2] * 0xCD9E8D57;
    c = {b >> 32U ^ c[1] ^ key[0], b & word, a >> 32U ^ c[3] ^ key[1], a & word};
    key = {(key[0] + 0x9E3779B9) & word, (key[1] + 0xBB67AE85) & word};
  }
  return static_cast<std::uint32_t>(c[id % 4]);
}

// Nearly all of the references' time is spent here, and it is not the code under test.
__attribute__((no_sanitize("address", "undefined"))) double dot(const double* a, const double* b,
                                                                Index size) {
  double even = 0;
  double odd = 0;
  for (Index i = 1; i < size; i += 2) {
    even += a[i - 1] * b[i - 1];
    odd += a[i] * b[i];
  }
  return even + odd + (size % 2 == 1 ? a[size - 1] * b[size - 1] : 0);
}

}  // namespace runner::test
