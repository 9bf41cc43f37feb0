#pragma once

#include <algorithm>
#include <cstdint>
#include <random>
#include <vector>

#include "runner/mem_solver.h"

/// Seeded problems for the tests and the benchmark.
namespace runner::mem::generate {

using Buffers = std::vector<Buffer>;

/// Gives the same numbers with every standard library, which the distributions do not.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  /// Both ends are included.
  std::int64_t between(std::int64_t least, std::int64_t most) {
    return least + static_cast<std::int64_t>(engine_() % (most - least + 1));
  }
  bool one_in(int count) { return between(1, count) == 1; }

 private:
  std::mt19937_64 engine_;
};

inline Buffers scattered(Random& random, int count, Time horizon, Time longest, Bytes largest) {
  Buffers buffers;
  for (int i = 0; i < count; ++i) {
    const Time lower = random.between(0, horizon - 1);
    buffers.push_back({lower, lower + random.between(1, longest), random.between(0, largest)});
  }
  return buffers;
}

/// The intermediates of a decoder. The seed picks its widths, its fusions and its scratch.
inline Buffers transformer(Random& random, int layers) {
  const Bytes tokens = random.between(1, 4096);
  const Bytes hidden = tokens * 1024 * random.between(1, 8);
  const Bytes kv = hidden >> random.between(0, 3);
  const Bytes wide = hidden * random.between(5, 8) / 2;
  const bool fused_qkv = random.one_in(2);
  const bool fused_gate = random.one_in(2);
  const bool fused_add = random.one_in(2);
  const Bytes matmul_scratch = random.one_in(2) ? Bytes{1} << random.between(10, 25) : 0;
  const Bytes attention_scratch = random.one_in(2) ? tokens * 128 * random.between(1, 64) : 0;

  Buffers buffers;
  Time now = 0;
  const auto node = [&](const std::vector<std::size_t>& inputs, Bytes size, Bytes scratch = 0) {
    for (std::size_t input : inputs) buffers[input].upper = now + 1;
    if (scratch > 0) buffers.push_back({now, now + 1, scratch});
    buffers.push_back({now, now + 1, size});
    ++now;
    return buffers.size() - 1;
  };
  const auto project_and_add = [&](std::size_t input, std::size_t residual) {
    if (fused_add) return node({input, residual}, hidden, matmul_scratch);
    return node({node({input}, hidden, matmul_scratch), residual}, hidden);
  };
  const auto angles = node({}, tokens * 256);
  const auto lengths = node({}, tokens * 4);
  auto x = node({}, hidden);
  for (int layer = 0; layer < layers; ++layer) {
    auto normed = node({x}, hidden);
    std::vector<std::size_t> heads;
    if (fused_qkv) {
      const auto qkv = node({normed}, hidden + 2 * kv, matmul_scratch);
      heads = {node({qkv, angles}, hidden), qkv, lengths};
    } else {
      const auto q = node({normed}, hidden, matmul_scratch);
      const auto k = node({normed}, kv, matmul_scratch);
      const auto v = node({normed}, kv, matmul_scratch);
      heads = {node({q, angles}, hidden), node({k, angles}, kv), v, lengths};
    }
    x = project_and_add(node(heads, hidden, attention_scratch), x);
    normed = node({x}, hidden);
    std::vector<std::size_t> ups = {node({normed}, fused_gate ? 2 * wide : wide, matmul_scratch)};
    if (!fused_gate) ups.push_back(node({normed}, wide, matmul_scratch));
    x = project_and_add(node(ups, wide), x);
  }
  node({x}, hidden);
  return buffers;
}

/// A chain with skip connections and no repeating pattern: each node writes one buffer.
inline Buffers layered(Random& random, int count) {
  Buffers buffers;
  for (Time now = 0; now < count; ++now) {
    const Time life = random.one_in(8) ? random.between(4, 40) : random.between(2, 4);
    buffers.push_back({now, now + life, 256 * random.between(1, 4096)});
  }
  return buffers;
}

/// Fits `capacity` by construction. Buffers are dropped into the lowest stretch of a skyline until
/// the box is full; then about `holes_percent` in a hundred of them are left out.
inline Buffers tight(Random& random, int count, Bytes capacity, int holes_percent) {
  const Time horizon = std::max(count / 2, 2);
  std::vector<Bytes> skyline(horizon);
  Buffers buffers;
  for (;;) {
    const auto lowest = std::ranges::min_element(skyline);
    const Bytes floor = *lowest;
    if (floor == capacity) return buffers;
    Time lower = lowest - skyline.begin();
    Time upper = lower;
    while (upper < horizon && skyline[upper] == floor) ++upper;
    const Time life = std::min(upper - lower, random.between(1, random.one_in(4) ? horizon : 8));
    if (random.one_in(2)) lower = upper - life;
    upper = lower + life;
    Bytes size = random.between(1, std::max<Bytes>(capacity / (life > 8 ? 16 : 5), 1));
    // Meeting a neighbour's top widens the floor again, which keeps long lives possible.
    const Bytes left = lower > 0 ? skyline[lower - 1] : floor;
    const Bytes right = upper < horizon ? skyline[upper] : floor;
    if (std::max(left, right) > floor && random.one_in(2)) size = std::max(left, right) - floor;
    size = std::min(size, capacity - floor);
    std::fill(skyline.begin() + lower, skyline.begin() + upper, floor + size);
    if (random.between(1, 100) > holes_percent) buffers.push_back({lower, upper, size});
  }
}

/// Another problem that fits wherever `solution` does: some buffers are dropped, some grow into the
/// room above them, and some are cut in two, in time or in size. Sizes stay multiples of `unit`.
inline Buffers perturbed(Random& random, const Buffers& buffers, const Solution& solution,
                         Bytes unit) {
  Buffers result;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (random.one_in(16)) continue;
    auto [lower, upper, size] = buffers[i];
    Bytes room = solution.height - solution.offsets[i];
    for (std::size_t j = 0; j < buffers.size(); ++j) {
      const Bytes above = solution.offsets[j] - solution.offsets[i];
      const bool meets = buffers[j].lower < upper && lower < buffers[j].upper;
      if (meets && above > 0) room = std::min(room, above);
    }
    if (random.one_in(4)) size = unit * random.between(size / unit, room / unit);
    if (random.one_in(16) && upper - lower > 1) {
      const Time cut = random.between(lower + 1, upper - 1);
      result.push_back({cut, upper, size});
      upper = cut;
    } else if (random.one_in(16) && size > unit) {
      const Bytes part = unit * random.between(1, size / unit - 1);
      result.push_back({lower, upper, part});
      size -= part;
    }
    result.push_back({lower, upper, size});
  }
  return result;
}

inline Buffers mirrored(Buffers buffers) {
  for (Buffer& buffer : buffers) buffer = {-buffer.upper, -buffer.lower, buffer.size};
  return buffers;
}

inline Buffers shuffled(Random& random, Buffers buffers) {
  for (auto i = std::ssize(buffers) - 1; i > 0; --i) {
    std::swap(buffers[i], buffers[random.between(0, i)]);
  }
  return buffers;
}

}  // namespace runner::mem::generate
