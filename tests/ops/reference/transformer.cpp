#include "runner/ops/transformer.h"
#include "runner/ops/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "ops/reference/reference.h"

namespace runner::test {
namespace {

/// The start of row [b, h, t] of a tensor of rank 4.
Index row_at(const Array& x, Index b, Index h, Index t) {
  return ((b * x.shape[1] + h) * x.shape[2] + t) * x.shape[3];
}

Index length_of(const Array* lengths, Index b, Index all) {
  return lengths != nullptr ? std::clamp<Index>(lengths->integers[b], 0, all) : all;
}

Index position_of(const Array* positions, Index b, Index t) {
  if (positions == nullptr) return t;
  return positions->integers[positions->rank() == 2 ? b * positions->shape[1] + t : t];
}

/// One query over `seen` keys and values. `bias` is null if there is no mask.
void attend(const double* query, const double* keys, const double* values, const double* bias,
            Index seen, Index size, Index value_size, const ops::Attention& params, double sink,
            double* result) {
  std::vector<double> weights(seen);
  for (Index s = 0; s < seen; ++s) {
    double score = params.scale.value_or(1 / std::sqrt(size)) * dot(query, keys + s * size, size);
    if (params.softcap) score = *params.softcap * std::tanh(score / *params.softcap);
    weights[s] = score + (bias != nullptr ? bias[s] : 0);
  }
  const double greatest = std::max(*std::ranges::max_element(weights), sink);
  if (greatest == -HUGE_VAL) return;
  double sum = std::exp(sink - greatest);
  for (double& weight : weights) sum += weight = std::exp(weight - greatest);
  for (Index s = 0; s < seen; ++s) {
    const double share = weights[s] / sum;
    for (Index d = 0; d < value_size; ++d) result[d] += share * values[s * value_size + d];
  }
}

Array additive(const Array& mask, const Sizes& scores) {
  if (mask.dtype != DType::boolean) return mask.broadcast(scores);
  Array bias(DType::f32, mask.shape);
  for (Index i = 0; i < mask.size(); ++i) bias.reals[i] = mask[i] != 0 ? 0 : -HUGE_VAL;
  return bias.broadcast(scores);
}

/// Empty if there is no mask. The first may repeat along the batch.
Array summed_masks(const Operands& operands, const Sizes& scores) {
  Array sum;
  for (const std::size_t operand : {5, 6}) {
    const Array* mask = optional_operand(operands, operand);
    if (mask == nullptr) continue;
    Sizes period = scores;
    if (mask->rank() == 4) period[0] = mask->shape[0];
    const Array bias = additive(*mask, period);
    if (sum.reals.empty()) sum = Array(DType::f32, scores);
    for (Index i = 0; i < sum.size(); ++i) sum.reals[i] += bias.reals[i % bias.size()];
  }
  return sum;
}

Results attention(const Op& op, const Operands& operands) {
  const auto params = op.as<ops::Attention>();
  const Array& q = *operands[0];
  const Array& k = *operands[1];
  const Array& v = *operands[2];
  Array y(q.dtype, {q.shape[0], q.shape[1], q.shape[2], v.shape[3]});
  const Array* sinks = optional_operand(operands, 7);
  const Array bias = summed_masks(operands, {q.shape[0], q.shape[1], q.shape[2], k.shape[2]});
  for (Index b = 0; b < q.shape[0]; ++b) {
    const Index keys = length_of(optional_operand(operands, 3), b, k.shape[2]);
    const Index queries = length_of(optional_operand(operands, 4), b, q.shape[2]);
    for (Index h = 0; h < q.shape[1]; ++h) {
      const Index kv_head = h / (q.shape[1] / k.shape[1]);
      for (Index t = 0; t < queries; ++t) {
        const Index own = t + keys - queries;
        const Index window = std::min(params.sliding_window.value_or(INT64_MAX), keys + queries);
        const Index first = std::max<Index>(own + 1 - window, 0);
        const Index seen = std::min(keys, own + (params.is_causal ? 1 : window)) - first;
        if (seen <= 0) continue;
        attend(q.reals.data() + row_at(q, b, h, t), k.reals.data() + row_at(k, b, kv_head, first),
               v.reals.data() + row_at(v, b, kv_head, first),
               bias.reals.empty() ? nullptr : &bias.reals[row_at(bias, b, h, t) + first], seen,
               q.shape[3], v.shape[3], params, sinks != nullptr ? (*sinks)[h] : -HUGE_VAL,
               y.reals.data() + row_at(y, b, h, t));
      }
    }
  }
  return only(std::move(y));
}

Array written(Array cache, const Array& fresh, const Array& positions) {
  for (Index b = 0; b < fresh.shape[0]; ++b) {
    for (Index t = 0; t < fresh.shape[2]; ++t) {
      const Index slot = position_of(&positions, b, t);
      if (slot < 0 || slot >= cache.shape[2]) continue;
      for (Index h = 0; h < fresh.shape[1]; ++h) {
        for (Index d = 0; d < fresh.shape[3]; ++d) {
          cache.set(row_at(cache, b, h, slot) + d, fresh[row_at(fresh, b, h, t) + d]);
        }
      }
    }
  }
  return cache;
}

Results kv_cache_write(const Op& /*op*/, const Operands& x) {
  return {written(*x[0], *x[2], *x[4]), written(*x[1], *x[3], *x[4])};
}

double frequency(const ops::Rope& rope, Index pair, Index size) {
  const double f =
      std::pow(rope.theta, -2.0 * static_cast<double>(pair) / static_cast<double>(size));
  if (rope.rope_type == "default") return f;
  if (rope.rope_type == "linear") return f / rope.factor;
  const double turns =
      static_cast<double>(rope.original_max_position_embeddings) * f / (2 * std::numbers::pi);
  const double s = std::clamp(
      (turns - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor), 0.0, 1.0);
  return f * (s + (1 - s) / rope.factor);
}

Results rope(const Op& op, const Operands& operands) {
  const auto params = op.as<ops::Rope>();
  const Array& x = *operands[0];
  const Index size = x.shape[3];
  Array y(x.dtype, x.shape);
  for (Index pair = 0; pair < size / 2; ++pair) {
    const double f = frequency(params, pair, size);
    for (Index b = 0; b < x.shape[0]; ++b) {
      for (Index t = 0; t < x.shape[2]; ++t) {
        const double angle =
            f * static_cast<double>(position_of(optional_operand(operands, 1), b, t));
        const double cos = std::cos(angle);
        const double sin = std::sin(angle);
        for (Index h = 0; h < x.shape[1]; ++h) {
          const Index first = row_at(x, b, h, t) + (params.interleaved ? 2 * pair : pair);
          const Index second = first + (params.interleaved ? 1 : size / 2);
          y.reals[first] = x[first] * cos - x[second] * sin;
          y.reals[second] = x[second] * cos + x[first] * sin;
        }
      }
    }
  }
  return only(std::move(y));
}

Results rotary_embedding(const Op& op, const Operands& operands) {
  const auto params = op.as<ops::RotaryEmbedding>();
  const Array& x = *operands[0];
  const Index size = x.shape.back();
  const Index pairs = params.rotary_size.value_or(size) / 2;
  Sizes tables = x.shape;
  tables.back() = operands[1]->shape.back();
  const Array cos = operands[1]->broadcast(tables);
  const Array sin = operands[2]->broadcast(tables);
  Array y = x;
  for (Index i = 0; i < x.size(); ++i) {
    const Index column = i % size;
    if (column >= 2 * pairs) continue;
    const Index pair = params.interleaved ? column / 2 : column % pairs;
    const bool is_first = params.interleaved ? column % 2 == 0 : column < pairs;
    const Index distance = params.interleaved ? 1 : pairs;
    const Index entry = i / size * tables.back() + (tables.back() == pairs ? pair : column);
    y.reals[i] = x[i] * cos[entry] + (is_first ? -x[i + distance] : x[i - distance]) * sin[entry];
  }
  return only(std::move(y));
}

Results mask_lengths(const Op& /*op*/, const Operands& operands) {
  const Array& mask = *operands[0];
  Array y(DType::i32, {mask.shape[0]});
  for (Index i = 0; i < mask.size(); ++i) y.integers[i / mask.shape[1]] += mask[i] != 0 ? 1 : 0;
  return only(std::move(y));
}

}  // namespace

References transformer_references() {
  return {{"attention", {attention}},
          {"kv_cache_write", {kv_cache_write, true}},
          {"rope", {rope}},
          {"rotary_embedding", {rotary_embedding}},
          {"mask_lengths", {mask_lengths, true}}};
}

}  // namespace runner::test
