// Makes a step model of a causal model's graph. The step is that graph for a batch of one, whose
// tokens are those of all sequences. That is right if only attention lets one token see another,
// and if a range over the tokens means their positions.
#include <algorithm>
#include <set>

#include "runner/ops.h"
#include "runner/step_model.h"
#include "src/context/context_state.h"
#include "src/ops/inference.h"
#include "src/passes/paging/copier.h"
#include "src/passes/paging/mask_rows.h"
#include "src/passes/paging/token_axes.h"

namespace runner::paging {
namespace {

using Node = GraphData::Node;

enum AttentionOperand : std::uint8_t { query, key, value, mask = 5, key_mask, sinks };

/// The name of the number of tokens, once the graph's ports are found to be those of a model.
std::string tokens_of(const GraphData& graph) {
  const auto is_nested = [](const Node& node) { return !node.nested().empty(); };
  if (std::ranges::any_of(graph.nodes, is_nested) || !graph.states.empty())
    fail(Code::unsupported, "it has calls, branches, loops or states");
  if (graph.inputs.empty() || graph.inputs.size() > 2 || graph.outputs.size() != 1)
    fail(Code::graph, "it must take input_ids, and perhaps an encoder's input, and give logits");
  const ValueType& ids = graph.values[graph.inputs[0]].type;
  if (ids.dtype != DType::i64 || ids.shape.size() != 2 || !ids.shape[1].is_name() ||
      (ids.shape[0] != 1 && !ids.shape[0].is_name()) || ids.shape[0] == ids.shape[1]) {
    fail(Code::graph, "its first input is {}, but must be i64 [batch, tokens]", ids);
  }
  return to_string(ids.shape[1]);
}

/// The only requirement that a step model can keep is a limit on the tokens.
std::optional<std::int64_t> max_length_of(const GraphData& graph) {
  constexpr std::int64_t huge = std::int64_t{1} << 40;
  const std::string tokens = tokens_of(graph);
  std::optional<std::int64_t> least;
  for (const Requirement& requirement : graph.requirements) {
    const Dim excess = requirement.condition.left - requirement.condition.right;
    const Dim limit = huge - excess.substitute({{tokens, huge}});
    if (requirement.condition.relation != Condition::Relation::eq || !limit.is_static() ||
        excess != max(Dim(tokens) - limit, 0))
      fail(Code::unsupported, "it has another requirement than max({}-N,0) == 0", tokens);
    least = std::min(least.value_or(huge), limit.value());
  }
  return least;
}

/// [1, heads, tokens, size] as [tokens, heads, size].
Value by_token(Graph& graph, const Value& by_head, const std::string& name) {
  return graph.add(ops::Transpose{0, 1}, {graph.add(ops::Select{0, 0}, {by_head}, name + "_row")},
                   name);
}

class Paging {
 public:
  Paging(const Context& context, const GraphData& old, bool may_read_lengths)
      : old_(old),
        tokens_(tokens_of(old)),
        may_read_lengths_(may_read_lengths),
        axes_(old, detail::ContextState::of(context).registry(), tokens_),
        step_(old.name + "_step", context),
        encoder_(old.name + "_encoder", context),
        copier_(old, step_, constants_, sizes("tokens"),
                [this](const Node& node, const auto& operands) { return placed(node, operands); }),
        mask_copier_(
            old, step_, constants_, sizes("max_pages*page_size"),
            [this](const Node& node, const auto&) { return refuse_lengths(node); }, ":table"),
        encoder_copier_(old, encoder_, encoder_constants_, sizes("tokens")) {
    const auto by_token = [&](const char* name) {
      return step_.input(name, DType::i64, {"tokens"});
    };
    copier_.values[old.inputs[0]] = step_.add(ops::Unsqueeze{0}, {by_token("input_ids")}, ":ids");
    positions_ = by_token("position_ids");
    slots_ = by_token("cache_slots");
    offsets_ = step_.input("query_offsets", DType::i32, {"batch+1"});
    own_ = {step_.input("kv_lengths", DType::i32, {"batch"}),
            step_.input("block_table", DType::i32, {"batch", "max_pages"})};
    last_rows_ = step_.input("last_rows", DType::i32, {"batch"});
    if (old.inputs.size() == 1) return;
    const auto& [name, kind, type, tensor] = old.values[old.inputs[1]];
    encoder_copier_.values[old.inputs[1]] =
        encoder_.input(name, type.dtype, substituted(type.shape, encoder_copier_.dims));
    encoded_ = {step_.input("encoder_lengths", DType::i32, {"batch"}),
                step_.input("encoder_block_table", DType::i32, {"batch", "encoder_pages"})};
  }

  std::pair<Graph, std::optional<Graph>> run() {
    for (const Node& node : old_.nodes) {
      if (node.op.name != ops::Attention::name || axes_.of(node.outputs[0]).empty()) continue;
      const Value result = attend(node);
      const Value by_head = step_.add(ops::Transpose{0, 1}, {result}, node.name + ":by_head");
      copier_.values[node.outputs[0]] = step_.add(ops::Unsqueeze{0}, {by_head}, node.name + ":row");
    }
    if (pools_.empty()) fail(Code::unsupported, "it has no causal attention");
    add_logits();
    if (!encoded_.lengths) return {step_, std::nullopt};
    if (!encoder_slots_) fail(Code::unsupported, "no attention reads its second input");
    for (std::size_t i = 0; i < pools_.size(); ++i) {
      if (!pools_[i].has_encoder) declare(encoder_, i);
    }
    return {step_, encoder_};
  }

 private:
  /// Where the keys of each sequence lie.
  struct Table {
    Value lengths;
    Value pages;
  };
  /// A pool of keys and one of values. A layer's cross-attention shares those of its own tokens.
  struct Pools {
    std::array<ValueType, 2> types;
    std::vector<Value> latest{};
    bool has_encoder = false;
  };

  [[nodiscard]] DimValues sizes(const Dim& tokens) const {
    DimValues dims{{tokens_, tokens}};
    const Dim& batch = old_.values[old_.inputs[0]].type.shape[0];
    if (batch.is_name()) dims[to_string(batch)] = 1;
    return dims;
  }

  [[noreturn]] static void refuse(const Node& node, std::string_view why) {
    fail(Code::unsupported, "'{}' ({}) {}", node.name, node.op.name, why);
  }

  [[nodiscard]] Value refuse_lengths(const Node& node) const {
    if (node.op.name == ops::Arange::name && axes_.varies(node.op.as<ops::Arange>().start))
      refuse(node, "depends on the number of tokens, so earlier tokens would not stay as they are");
    return {};
  }

  /// A range over the tokens, or as many rows of a table, goes by the tokens' positions.
  Value placed(const Node& node, const std::vector<Operand>& operands) {
    const std::vector<std::int64_t> axes = axes_.of(node.outputs[0]);
    const bool spans = axes.size() == 1 && axes_.shape(node.outputs[0])[axes[0]] == Dim(tokens_);
    if (!spans || !may_read_lengths_) static_cast<void>(refuse_lengths(node));
    if (spans && node.op.name == ops::Arange::name) {
      const auto range = node.op.as<ops::Arange>();
      return step_.add(ops::Cast{range.dtype}, {places(node, range.start, range.step)}, node.name);
    }
    if (spans && node.op.name == ops::Narrow::name && axes_.of(operand_of(node, 0)).empty()) {
      const Value rows = places(node, node.op.as<ops::Narrow>().start, 1);
      return step_.add(ops::IndexSelect{axes[0]}, {operands[0], rows}, node.name);
    }
    if (!axes_.keeps_apart(node))
      refuse(node, "lets one token see others, which needs another cache than keys and values");
    return {};
  }

  /// start + step * position, where the number of tokens in `start` is each sequence's length.
  Value places(const Node& node, const Dim& start, std::int64_t step) {
    const Dim fixed = start.substitute(sizes(0));
    const Dim slope = start.substitute(sizes(1)) - fixed;
    if (!fixed.is_static() || start != fixed + slope * Dim(tokens_) ||
        (slope != 0 && !may_read_lengths_)) {
      refuse(node, "starts at a place that depends on the sizes");
    }
    const auto add = [&](const Op& op, const Operand& a, const Operand& b) {
      return step_.add(op, {a, b}, text("{}:{}", node.name, ++added_));
    };
    Value all = step == 1 ? positions_ : add(ops::Mul{}, positions_, step);
    if (fixed != 0) all = add(ops::Add{}, all, fixed.value());
    if (slope == 0) return all;
    if (!lengths_) lengths_ = step_.input("sequence_lengths", DType::i64, {"tokens"});
    return add(ops::Add{}, all, add(ops::Mul{}, lengths_, slope.value()));
  }

  std::vector<Value> declare(Graph& graph, std::size_t index) const {
    const auto& [keys, values] = pools_[index].types;
    return {graph.state(text("key_cache.{}", index), keys.dtype, keys.shape),
            graph.state(text("value_cache.{}", index), values.dtype, values.shape)};
  }

  /// For keys and values of [tokens, heads, size].
  static std::array<ValueType, 2> pool_types(const Node& node, const std::array<Value, 2>& kv) {
    std::array<ValueType, 2> types;
    for (const std::size_t i : {0, 1}) {
      const Dims shape = kv.at(i).shape();
      if (!shape[1].is_static() || !shape[2].is_static())
        refuse(node, "has heads of dynamic sizes");
      types.at(i) = {kv.at(i).dtype(), {"pages", "page_size", shape[1], shape[2]}};
    }
    return types;
  }

  std::size_t add_pools(const std::array<ValueType, 2>& types) {
    pools_.push_back({types});
    pools_.back().latest = declare(step_, pools_.size() - 1);
    return pools_.size() - 1;
  }

  static std::vector<Value> write(Graph& graph, const Node& node, const std::vector<Value>& pools,
                                  const std::array<Value, 2>& kv, const Value& slots) {
    return graph.add(ops::PagedKvWrite{}, {pools[0], pools[1], kv[0], kv[1], slots},
                     node.name + ":cache_write", {node.name + ":keys", node.name + ":values"});
  }

  /// Values that are the first elements of the keys, as in latent attention, are stored once.
  std::vector<Value> cache_own(const Node& node) {
    const Node* cut = copier_.producer(operand_of(node, value));
    const bool is_latent = cut != nullptr && cut->op.name == ops::Narrow::name &&
                           operand_of(*cut, 0) == operand_of(node, key) &&
                           cut->op.as<ops::Narrow>().start == 0;
    const Value keys = by_token(step_, copier_.copy(operand_of(node, key)), node.name + ":k");
    const std::array kv{
        keys, is_latent ? step_.add(ops::Narrow{2, 0, 0}, {keys}, node.name + ":v")
                        : by_token(step_, copier_.copy(operand_of(node, value)), node.name + ":v")};
    Pools& pools = pools_[add_pools(pool_types(node, kv))];
    pools.latest = write(step_, node, pools.latest, kv, slots_);
    if (!is_latent) return pools.latest;
    const Dim size = axes_.shape(cut->outputs[0]).back();
    return {pools.latest[0],
            step_.add(ops::Narrow{3, 0, size}, {pools.latest[0]}, node.name + ":latent")};
  }

  std::vector<Value> cache_encoded(const Node& node) {
    const std::array kv{
        by_token(encoder_, encoder_copier_.copy(operand_of(node, key)), node.name + ":k"),
        by_token(encoder_, encoder_copier_.copy(operand_of(node, value)), node.name + ":v")};
    if (!encoder_slots_) encoder_slots_ = encoder_.input("cache_slots", DType::i64, {kv[0].dim(0)});
    const std::array<ValueType, 2> types = pool_types(node, kv);
    const bool shares =
        !pools_.empty() && !pools_.back().has_encoder && pools_.back().types == types;
    const std::size_t index = shares ? pools_.size() - 1 : add_pools(types);
    pools_[index].has_encoder = true;
    write(encoder_, node, declare(encoder_, index), kv, encoder_slots_);
    return pools_[index].latest;
  }

  /// Each token gets the row of its position.
  Value paged_mask(const Node& node) {
    const ValueId id = operand_of(node, mask);
    if (id == no_value) return {};
    if (masks_.contains(id)) return masks_[id];
    Value table = at_place([&] { return text("the mask of '{}'", node.name); },
                           [&] { return mask_rows_.at(id, -2, positions_); });
    Dims shape = table.shape();
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    table = step_.add(ops::Reshape{shape}, {table}, node.name + ":table");
    return masks_[id] = by_token(step_, table, node.name + ":mask");
  }

  Value attend(const Node& node) {
    const auto op = node.op.as<ops::Attention>();
    const auto is_given = [&](std::size_t i) { return operand_of(node, i) != no_value; };
    const auto spans = [&](std::size_t i) {
      return axes_.shape(operand_of(node, i))[2] == Dim(tokens_);
    };
    const bool crosses = axes_.of(operand_of(node, key)).empty() && encoded_.lengths;
    if (is_given(3) || is_given(4) || is_given(key_mask)) refuse(node, "has lengths or a key mask");
    if (!spans(query) || axes_.shape(node.outputs[0])[0].substitute(copier_.dims) != 1 ||
        (crosses ? op.is_causal || op.sliding_window || is_given(mask)
                 : !op.is_causal || !spans(key))) {
      refuse(node, "is neither causal attention over the tokens nor plain cross-attention");
    }
    const Value queries = by_token(step_, copier_.copy(operand_of(node, query)), node.name + ":q");
    const std::vector<Value> pools = crosses ? cache_encoded(node) : cache_own(node);
    const Table& table = crosses ? encoded_ : own_;
    return step_.add(ops::PagedAttention{op.is_causal, op.scale, op.sliding_window, op.softcap},
                     {queries, pools[0], pools[1], table.pages, table.lengths, offsets_,
                      paged_mask(node), copier_.copy(operand_of(node, sinks))},
                     node.name);
  }

  /// The earliest value, behind the last attention, through which alone the tokens reach this one.
  [[nodiscard]] ValueId earliest_cut(ValueId last) const {
    ValueId cut = last;
    for (std::set<ValueId> open{last};;) {
      const ValueId id = *open.rbegin();
      const std::vector<std::int64_t> axes = axes_.of(id);
      if (open.size() == 1 && axes.size() == 1 &&
          axes_.shape(id)[axes[0]].substitute(copier_.dims) == Dim("tokens"))
        cut = id;
      const Node* node = copier_.producer(id);
      if (node == nullptr || copier_.values[id]) return cut;
      open.erase(id);
      bool reads_tokens = false;
      for (std::size_t i = 0; i < node->inputs.size(); ++i) {
        if (axes_.of(operand_of(*node, i)).empty()) continue;
        open.insert(operand_of(*node, i));
        reads_tokens = true;
      }
      if (!reads_tokens) return cut;
    }
  }

  /// All that follows that cut, such as the head, runs for each sequence's last token alone.
  void add_logits() {
    const ValueId logits = old_.outputs[0].value;
    const Dims& shape = axes_.shape(logits);
    if (shape.size() != 3 || shape[1] != Dim(tokens_) || !shape[2].is_static())
      fail(Code::graph, "its output is {}, but must be [batch, tokens, vocabulary]", shape);
    const ValueId hidden = earliest_cut(logits);
    const Value all = copier_.copy(hidden);
    copier_.values[hidden] =
        step_.add(ops::IndexSelect{axes_.of(hidden)[0]}, {all, last_rows_}, ":last_tokens");
    copier_.dims = sizes("batch");
    step_.output("logits", step_.add(ops::Select{0, 0}, {copier_.copy(logits)}, ":logits"));
  }

  const GraphData& old_;
  std::string tokens_;
  bool may_read_lengths_;
  TokenAxes axes_;
  Graph step_;
  Graph encoder_;
  std::map<ValueId, Value> constants_;
  std::map<ValueId, Value> encoder_constants_;
  Copier copier_;
  Copier mask_copier_;
  Copier encoder_copier_;
  MaskRows mask_rows_{step_, axes_, mask_copier_};
  Value positions_;
  Value lengths_;
  Value slots_;
  Value offsets_;
  Value last_rows_;
  Value encoder_slots_;
  Table own_;
  Table encoded_;
  std::vector<Pools> pools_;
  std::map<ValueId, Value> masks_;
  int added_ = 0;
};

}  // namespace
}  // namespace runner::paging

namespace runner {

StepModel with_paged_caches(const Context& context, const Graph& graph,
                            std::optional<std::int64_t> short_length) {
  const auto source = snapshot(graph);
  return at_place([&] { return text("'{}' cannot be given paged caches", source->name); },
                  [&] {
                    const std::optional<std::int64_t> max_length = paging::max_length_of(*source);
                    auto [step, encoder] =
                        paging::Paging(context, *source, short_length.has_value()).run();
                    return StepModel{.context = context,
                                     .step = std::move(step),
                                     .encoder = std::move(encoder),
                                     .max_length = max_length,
                                     .short_length = short_length};
                  });
}

}  // namespace runner
