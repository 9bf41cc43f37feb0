// The way from a GEMM into attention's caches. A cache write takes in the rope of its key and of
// the query, and then either the norms of those heads or the linear whose columns they are.
#include <algorithm>

#include "runner/ops.h"
#include "runner/ops/serving.h"
#include "src/core/layout.h"
#include "src/passes/fuse/steps.h"
#include "src/passes/fuse/view_trace.h"
#include "src/passes/matcher/rule.h"
#include "src/passes/matcher/views.h"

namespace runner::rewrite {
namespace {

using ops::At;

/// Whether the key that a cache takes is the whole of what rope gave, token for token.
bool keeps_places(const ViewTrace& key, bool paged) {
  if (!paged) return key.views == 0;
  const auto& [dtype, shape, strides, alignment] = key.whole;
  return key.offset == 0 && shape[0] == 1 &&
         same_layout(key.desc,
                     {dtype, {shape[2], shape[1], shape[3]}, {strides[2], strides[1], 1}});
}

/// A `rope`, or a `rotary_embedding` of whole heads whose tables have one entry for each pair.
bool is_plain_rope(const Editor& graph, const FlatNode& node) {
  if (node.op.name != ops::RotaryEmbedding::name) return node.op.name == ops::Rope::name;
  const Dims heads = graph.shape(node.inputs[0]);
  const auto rotated = node.op.as<ops::RotaryEmbedding>().rotary_size;
  if (heads.size() != 4 || (rotated && heads[3] != *rotated)) return false;
  return std::all_of(node.inputs.begin() + 1, node.inputs.end(), [&](ValueId id) {
    const Dims table = graph.shape(id);
    return 2 * table.back() == heads[3] && (table.size() < 3 || table[table.size() - 3] == 1);
  });
}

/// The same rope of other heads with the key's tokens, which nothing has read yet.
const FlatNode* query_rope(const Editor& graph, const FlatNode& key) {
  // A layer has few ropes, and a bound keeps the pass linear in the graph.
  constexpr std::size_t most_tried = 8;
  const std::span<const ValueId> all = graph.results_of(key.op.name);
  const std::span<const ValueId> last = all.last(std::min(all.size(), most_tried));
  const ValueType wanted = graph.type(key.inputs[0]);
  for (std::size_t i = last.size(); i-- > 0;) {
    const FlatNode* rope = graph.producer(last[i], key.op.name);
    if (rope == nullptr || rope == &key || graph.is_read(last[i])) continue;
    ValueType type = graph.type(rope->inputs[0]);
    if (type.shape.size() != 4) continue;
    type.shape[1] = wanted.shape[1];
    const bool turns_alike = rope->op == key.op && operand(*rope, 1) == operand(key, 1) &&
                             operand(*rope, 2) == operand(key, 2);
    if (turns_alike && type == wanted) return rope;
  }
  return nullptr;
}

/// Whether the write may run where it stands, and its parts with it: none of its operands but the
/// caches is overwritten, and nothing else reads those.
bool writes_alone(const Editor& graph, const FlatNode& write) {
  return graph.uses(write.inputs[0]) == 1 && graph.uses(write.inputs[1]) == 1 &&
         std::none_of(write.inputs.begin() + 2, write.inputs.end(),
                      [&](ValueId id) { return graph.is_overwritten(id); });
}

std::optional<Fused> with_key_rope(Match& match) {
  const FlatNode& write = match.root;
  const bool paged = write.op.name == ops::PagedKvWrite::name;
  const auto key = claim_views(match, write.inputs[2]);
  if (!key || !is_plain_rope(match.graph, *key->source) || !keeps_places(*key, paged) ||
      !writes_alone(match.graph, write)) {
    return {};
  }
  const FlatNode& rope = *key->source;
  Fused fused{ops::with_params(ops::RopeCacheWrite{paged}, rope.op),
              std::vector<ValueId>(At::value + 1, no_value),
              {write.outputs[0], write.outputs[1], rope.outputs[0]}};
  fused.inputs[At::key_cache] = write.inputs[0];
  fused.inputs[At::value_cache] = write.inputs[1];
  fused.inputs[At::slots] = write.inputs[4];
  if (rope.op.name == ops::Rope::name) {
    fused.inputs[At::positions] = operand(rope, 1);
  } else {
    fused.inputs.insert(fused.inputs.end(), {rope.inputs[1], rope.inputs[2]});
  }
  fused.inputs[At::key] = rope.inputs[0];
  fused.inputs[At::value] = write.inputs[3];
  return fused;
}

std::optional<Fused> with_both_ropes(Match& match) {
  std::optional<Fused> fused = with_key_rope(match);
  if (!fused) return {};
  const FlatNode* query = query_rope(match.graph, match.graph.maker(fused->outputs.back()));
  if (query == nullptr) return {};
  match.claim(*query);
  fused->inputs[At::query] = query->inputs[0];
  fused->outputs.push_back(query->outputs[0]);
  return fused;
}

/// The rms_norm of each head, before or after the transpose that puts the heads first.
struct HeadNorm {
  ValueId input;
  ValueId weight;
  ops::HeadNorms params;
};

std::optional<HeadNorm> claim_head_norm(Match& match, ValueId heads) {
  const FlatNode* node = match.graph.producer(heads);
  if (node == nullptr) return {};
  const bool tokens_first = permutation_of(match.graph, *node) == Shape{0, 2, 1, 3};
  const FlatNode* norm =
      match.graph.producer(tokens_first ? node->inputs[0] : heads, ops::RmsNorm::name);
  if (norm == nullptr) return {};
  const std::optional<double> eps = row_norm_eps(match.graph, *norm);
  if (!eps || operand(*norm, 1) == no_value) return {};
  match.claim(*node);
  match.claim(*norm);
  return HeadNorm{norm->inputs[0], norm->inputs[1], {eps, tokens_first}};
}

std::optional<Fused> with_head_norms(Match& match) {
  const FlatNode& write = match.root;
  if (write.inputs[At::query] == no_value || write.op.as<ops::HeadNorms>().head_eps) return {};
  const auto key = claim_head_norm(match, write.inputs[At::key]);
  const auto query = claim_head_norm(match, write.inputs[At::query]);
  if (!key || !query || Op(key->params) != Op(query->params)) return {};
  Fused fused{ops::with_params(write.op, key->params), write.inputs, write.outputs, write.path};
  fused.inputs.resize(At::query_norm_weight + 1, no_value);
  fused.inputs[At::key] = key->input;
  fused.inputs[At::query] = query->input;
  fused.inputs[At::key_norm_weight] = key->weight;
  fused.inputs[At::query_norm_weight] = query->weight;
  return fused;
}

/// The first column of a view that splits some of a GEMM's columns into heads.
std::optional<std::int64_t> first_column(const ViewTrace& heads, std::int64_t size) {
  const auto& [dtype, shape, strides, alignment] = heads.desc;
  const std::int64_t columns = heads.whole.shape.back();
  const bool packed = shape.size() == 3;
  const Strides wanted =
      packed ? Strides{columns, size, 1} : Strides{shape[2] * columns, size, columns, 1};
  const bool fits = shape.back() == size && same_layout(heads.desc, {dtype, shape, wanted}) &&
                    shape[0] * (packed ? 1 : shape[2]) * columns == heads.whole.numel();
  return fits ? std::optional(heads.offset) : std::nullopt;
}

std::optional<Fused> with_linear(Match& match) {
  const FlatNode& write = match.root;
  const Dims key = match.graph.shape(write.inputs[At::key]);
  if (write.inputs[At::query] == no_value || !key[3].is_static() ||
      write.op.as<ops::HeadNorms>().head_eps) {
    return {};
  }
  std::vector<std::pair<std::int64_t, std::int64_t>> ranges;
  ops::FusedQkv qkv;
  const FlatNode* linear = nullptr;
  for (const std::size_t part : {At::key, At::query, At::value}) {
    const auto heads = claim_views(match, write.inputs[part]);
    if (!heads || (linear != nullptr && linear != heads->source)) return {};
    linear = heads->source;
    if (!is_plain_linear(*linear)) return {};
    const auto start = first_column(*heads, key[3].value());
    const Dim count = match.graph.shape(write.inputs[part])[1];
    if (!start || !count.is_static()) return {};
    qkv.starts.push_back(*start);
    ranges.emplace_back(*start, *start + count.value() * key[3].value());
  }
  const Dims result = match.graph.shape(linear->outputs[0]);
  Dim rows = 1;
  for (std::size_t axis = 0; axis + 1 < result.size(); ++axis) rows = rows * result[axis];
  std::ranges::sort(ranges);
  if (ranges[0].first != 0 || ranges[0].second != ranges[1].first ||
      ranges[1].second != ranges[2].first || result.back() != ranges[2].second ||
      rows != key[0] * key[2]) {
    return {};
  }
  Fused fused{ops::with_params(qkv, write.op), write.inputs, write.outputs};
  std::fill_n(fused.inputs.begin() + At::query, 3, no_value);
  if (operand(write, At::cos) == no_value) fused.inputs.resize(At::query);
  std::ranges::copy(linear->inputs, fused.inputs.begin());
  fused.outputs.push_back(write.inputs[At::value]);
  return fused;
}

const RuleSet rules([] {
  const std::vector writes{ops::KvCacheWrite::name, ops::PagedKvWrite::name};
  return Rules{
      {.stage = Stage::rope, .roots = writes, .fuse = with_both_ropes},
      {.stage = Stage::rope, .roots = writes, .fuse = with_key_rope},
      {.stage = Stage::rope, .roots = {ops::RopeCacheWrite::name}, .fuse = with_linear},
      {.stage = Stage::rope, .roots = {ops::RopeCacheWrite::name}, .fuse = with_head_norms}};
});

}  // namespace
}  // namespace runner::rewrite
