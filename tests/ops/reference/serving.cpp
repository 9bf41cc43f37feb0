#include "runner/ops/serving.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>

#include "ops/reference/reference.h"
#include "runner/ops/transformer.h"

namespace runner::test {
namespace {

/// These rows of `x`, seen as [rows, heads, size], as one sequence [1, heads, rows, size].
/// A negative row gives zeros.
Array as_sequence(const Array& x, const Sizes& rows) {
  const Index heads = x.shape[x.rank() - 2];
  const Index size = x.shape.back();
  const Index count = std::ssize(rows);
  Array y(x.dtype, {1, heads, count, size});
  for (Index i = 0; i < y.size(); ++i) {
    const Index row = rows[i / size % count];
    if (row >= 0) y.take(i, x, (row * heads + i / size / count) * size + i % size);
  }
  return y;
}

Sizes counting(Index first, Index end) {
  Sizes values(end - first);
  std::iota(values.begin(), values.end(), first);
  return values;
}

bool are_offsets(const Sizes& offsets, Index most) {
  return offsets[0] == 0 && std::ranges::is_sorted(offsets) && offsets.back() <= most;
}

/// Each sequence by itself, through the reference for `attention`.
Results packed_attention(const Op& op, const Operands& x, const Sizes& offsets, const Array* mask,
                         const std::function<Sizes(Index)>& key_rows) {
  const Array& q = *x[0];
  Array y(q.dtype, {q.shape[0], q.shape[1], x[2]->shape.back()});
  if (!are_offsets(offsets, q.shape[0])) return only(std::move(y));
  for (Index b = 0; b + 1 < std::ssize(offsets); ++b) {
    const Sizes tokens = counting(offsets[b], offsets[b + 1]);
    const Sizes rows = key_rows(b);
    const std::array parts{as_sequence(q, tokens), as_sequence(*x[1], rows),
                           as_sequence(*x[2], rows)};
    Array own_mask;
    if (mask != nullptr) {
      const Array all = as_sequence(*mask, tokens);
      const Sizes shape{1, q.shape[1], std::ssize(tokens), std::ssize(rows)};
      own_mask = all.gather(test::offsets(shape, dense_strides(all.shape)), shape);
    }
    const Array result =
        reference_for("attention")
            .compute(op.as<ops::Attention>(),
                     {parts.data(), &parts[1], &parts[2], nullptr, nullptr,
                      mask != nullptr ? &own_mask : nullptr, nullptr, optional_operand(x, 7)})[0];
    const Index size = y.shape[2];
    for (Index i = 0; i < result.size(); ++i) {
      const Index token = tokens[i / size % std::ssize(tokens)];
      y.take((token * y.shape[1] + i / size / std::ssize(tokens)) * size + i % size, result, i);
    }
  }
  return only(std::move(y));
}

Results paged_attention(const Op& op, const Operands& x) {
  const Array& table = *x[3];
  const Index page_size = x[1]->shape[1];
  const Index slots = table.shape[1] * page_size;
  const Array* offsets = optional_operand(x, 5);
  const Array* mask = optional_operand(x, 6);
  const Array full =
      mask != nullptr ? mask->broadcast({x[0]->shape[0], x[0]->shape[1], slots}) : Array();
  return packed_attention(
      op, x, offsets != nullptr ? offsets->integers : counting(0, table.shape[0] + 1),
      mask != nullptr ? &full : nullptr, [&](Index b) {
        Sizes rows(std::clamp<Index>(x[4]->integers[b], 0, slots));
        for (Index s = 0; s < std::ssize(rows); ++s) {
          const Index page = table.integers[b * table.shape[1] + s / page_size];
          rows[s] = page >= 0 && page < x[1]->shape[0] ? page * page_size + s % page_size : -1;
        }
        return rows;
      });
}

Results ragged_attention(const Op& op, const Operands& x) {
  const Sizes& keys = (optional_operand(x, 4) != nullptr ? x[4] : x[3])->integers;
  return packed_attention(op, x, are_offsets(keys, x[1]->shape[0]) ? x[3]->integers : Sizes{0},
                          nullptr, [&](Index b) { return counting(keys[b], keys[b + 1]); });
}

Array written(Array pool, const Array& fresh, const Sizes& slots) {
  const Index width = fresh.shape[1] * fresh.shape[2];
  for (Index i = 0; i < fresh.size(); ++i) {
    const Index slot = slots[i / width];
    if (slot >= 0 && slot < pool.shape[0] * pool.shape[1])
      pool.take(slot * width + i % width, fresh, i);
  }
  if (pool.dtype != fresh.dtype) pool.round();
  return pool;
}

Results paged_kv_write(const Op& /*op*/, const Operands& x) {
  return {written(*x[0], *x[2], x[4]->integers), written(*x[1], *x[3], x[4]->integers)};
}

Index sample_row(const Operands& x, Index row) {
  const auto real = [&](std::size_t i, double otherwise) {
    const Array* given = optional_operand(x, i);
    return given != nullptr ? (*given)[row % given->size()] : otherwise;
  };
  const auto whole = [&](std::size_t i) { return x[i]->integers[row % x[i]->size()]; };
  const Index count = x[0]->shape[1];
  const double* logits = &x[0]->reals[row * count];
  const double* nan = std::find_if(logits, logits + count, [](double v) { return std::isnan(v); });
  if (nan != logits + count) return nan - logits;
  Sizes order = counting(0, count);
  std::ranges::stable_sort(order, [&](Index a, Index b) { return logits[a] > logits[b]; });
  const double greatest = logits[order[0]];
  const double temperature = real(3, 1);
  const double top_p = real(5, 1);
  if (!(temperature > 0) || std::isnan(top_p) || std::isinf(greatest)) return order[0];

  const auto keep_down_to = [&](double least) {
    std::erase_if(order, [&](Index id) { return logits[id] < least || std::isinf(logits[id]); });
  };
  const auto top_k = static_cast<Index>(real(4, 0));
  keep_down_to(logits[top_k > 0 && top_k < count ? order[top_k - 1] : order.back()]);
  const auto scaled = [&](Index id) { return (logits[id] - greatest) / temperature; };
  std::vector<double> masses;
  masses.reserve(order.size());
  for (const Index id : order)
    masses.push_back((masses.empty() ? 0 : masses.back()) + std::exp(scaled(id)));
  if (top_p < 1) {
    keep_down_to(
        logits[order[std::ranges::lower_bound(masses, top_p * masses.back()) - masses.begin()]]);
  }
  return std::ranges::max(order, {}, [&](Index id) {
    const double uniform = std::ldexp(philox_word(whole(1), whole(2), id) + 0.5, -32);
    return scaled(id) - std::log(-std::log1p(-uniform));
  });
}

Results sample(const Op& /*op*/, const Operands& x) {
  Array y(DType::i64, {x[0]->shape[0]});
  for (Index row = 0; row < y.size(); ++row) y.integers[row] = sample_row(x, row);
  return only(std::move(y));
}

}  // namespace

References serving_references() {
  return {{"paged_attention", {paged_attention}},
          {"ragged_attention", {ragged_attention}},
          {"paged_kv_write", {paged_kv_write, true}},
          {"sample", {sample}}};
}

}  // namespace runner::test
