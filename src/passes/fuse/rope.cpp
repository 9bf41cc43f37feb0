// The way from a product to attention's caches.
#include "runner/ops/serving.h"
#include "runner/ops/transformer.h"
#include "src/core/layout.h"
#include "src/ops/fused/linear.h"
#include "src/passes/fuse/view_trace.h"
#include "src/passes/passes.h"

namespace runner {
namespace {

using ops::At;

/// Whether the key that a cache takes is the whole of what rope gave, token for token.
bool keeps_places(const ViewTrace& key, bool paged) {
  if (!paged) return key.views.empty();
  const auto& [dtype, shape, strides, alignment] = key.whole;
  return key.offset == 0 && shape[0] == 1 &&
         same_layout(key.desc,
                     {dtype, {shape[2], shape[1], shape[3]}, {strides[2], strides[1], 1}});
}

/// The same rope of a query with the key's tokens, which stands near the key's.
std::optional<std::size_t> query_rope(const Fuser& fuser, std::size_t key, std::size_t write) {
  constexpr std::size_t reach = 16;
  const FlatNode& key_rope = fuser.node(key);
  const ValueType wanted = fuser.type(key_rope.inputs[0]);
  for (std::size_t node = std::min(write, key + reach); node-- > key - std::min(key, reach);) {
    if (node == key || !fuser.is(node, ops::Rope::name)) continue;
    const FlatNode& rope = fuser.node(node);
    ValueType type = fuser.type(rope.inputs[0]);
    type.shape[1] = wanted.shape[1];
    if (rope.op == key_rope.op && type == wanted &&
        std::equal(rope.inputs.begin() + 1, rope.inputs.end(), key_rope.inputs.begin() + 1,
                   key_rope.inputs.end())) {
      return node;
    }
  }
  return std::nullopt;
}

/// Whether the node may run where it stands, and its parts with it: none of its operands but the
/// caches is overwritten, and nothing else reads those.
bool writes_alone(const Fuser& fuser, const FlatNode& write) {
  const auto& values = fuser.graph().values;
  return fuser.readers(write.inputs[0]).size() == 1 && fuser.readers(write.inputs[1]).size() == 1 &&
         std::none_of(write.inputs.begin() + 2, write.inputs.end(),
                      [&](ValueId id) { return values[values[id].base].overwritten; });
}

/// Whether one of the operands depends on a result of the chain.
bool reads_own(const Fuser& fuser, const std::vector<std::size_t>& chain,
               const std::vector<ValueId>& inputs) {
  return std::any_of(inputs.begin(), inputs.end(), [&](ValueId id) {
    const auto node = fuser.producer(id);
    return node && std::find(chain.begin(), chain.end(), *node) != chain.end();
  });
}

/// The first column of a view that splits some of a product's columns into heads.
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

void fuse_qkv(Fuser& fuser, std::size_t node) {
  const FlatNode& write = fuser.node(node);
  const Dims key = fuser.type(write.inputs[At::key]).shape;
  if (write.inputs[At::query] == no_value || !key[3].is_static()) return;
  std::vector<std::size_t> chain{node};
  std::vector<std::pair<std::int64_t, std::int64_t>> ranges;
  ops::FusedQkv fused;
  std::optional<std::size_t> product;
  for (const std::size_t operand : {At::key, At::query, At::value}) {
    const auto heads = trace_views(fuser, write.inputs[operand]);
    if (!heads || product.value_or(heads->source) != heads->source) return;
    product = heads->source;
    if (!is_plain_linear(fuser, *product)) return;
    const auto start = first_column(*heads, key[3].value());
    const Dim count = fuser.type(write.inputs[operand]).shape[1];
    if (!start || !count.is_static()) return;
    fused.starts.push_back(*start);
    ranges.emplace_back(*start, *start + count.value() * key[3].value());
    chain.insert(chain.end(), heads->views.begin(), heads->views.end());
  }
  chain.push_back(*product);
  const FlatNode& linear = fuser.node(*product);
  Dims rows = fuser.type(linear.outputs[0]).shape;
  std::sort(ranges.begin(), ranges.end());
  if (ranges[0].first != 0 || ranges[0].second != ranges[1].first ||
      ranges[1].second != ranges[2].first || rows.back() != ranges[2].second) {
    return;
  }
  rows.pop_back();
  Dim count = 1;
  for (const Dim& size : rows) count = count * size;

  std::vector<ValueId> inputs = write.inputs;
  inputs.resize(At::query);
  std::copy(linear.inputs.begin(), linear.inputs.end(), inputs.begin());
  std::vector<ValueId> outputs = write.outputs;
  outputs.push_back(write.inputs[At::value]);
  if (count != key[0] * key[2] || reads_own(fuser, chain, inputs) || !fuser.close(chain, outputs))
    return;
  fuser.fuse(chain, ops::with_params(fused, write.op), std::move(inputs), std::move(outputs));
}

}  // namespace

FlatGraph fuse_rope_cache_writes(FlatGraph graph) {
  Fuser fuser(sink_views(std::move(graph)));
  for (std::size_t node = 0; node < fuser.size(); ++node) {
    const bool paged = fuser.is_op(node, ops::PagedKvWrite::name);
    if (!paged && !fuser.is_op(node, ops::KvCacheWrite::name)) continue;
    const FlatNode& write = fuser.node(node);
    const auto key = trace_views(fuser, write.inputs[2]);
    if (!key || !fuser.is(key->source, ops::Rope::name) || !keeps_places(*key, paged) ||
        !writes_alone(fuser, write)) {
      continue;
    }
    const FlatNode& rope = fuser.node(key->source);
    const auto attempt = [&](std::optional<std::size_t> query) {
      std::vector<std::size_t> chain = key->views;
      chain.insert(chain.end(), {key->source, node});
      std::vector<ValueId> inputs(At::value + 1, no_value);
      std::vector<ValueId> outputs{write.outputs[0], write.outputs[1], rope.outputs[0]};
      inputs[At::key_cache] = write.inputs[0];
      inputs[At::value_cache] = write.inputs[1];
      inputs[At::slots] = write.inputs[4];
      inputs[At::positions] = rope.inputs.size() > 1 ? rope.inputs[1] : no_value;
      inputs[At::key] = rope.inputs[0];
      inputs[At::value] = write.inputs[3];
      if (query) {
        chain.push_back(*query);
        inputs[At::query] = fuser.node(*query).inputs[0];
        outputs.push_back(fuser.node(*query).outputs[0]);
      }
      if (reads_own(fuser, chain, inputs) || !fuser.close(chain, outputs)) return false;
      fuser.fuse(chain, ops::with_params(ops::RopeCacheWrite{paged}, rope.op), inputs, outputs);
      return true;
    };
    const auto query = query_rope(fuser, key->source, node);
    if (!attempt(query) && query) attempt(std::nullopt);
  }
  return std::move(fuser).finish();
}

FlatGraph fuse_qkv_products(FlatGraph graph) {
  Fuser fuser(std::move(graph));
  for (std::size_t node = 0; node < fuser.size(); ++node) {
    if (fuser.is_op(node, ops::RopeCacheWrite::name)) fuse_qkv(fuser, node);
  }
  return std::move(fuser).finish();
}

}  // namespace runner
