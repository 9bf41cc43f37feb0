#include "models/llama_serving.h"

#include "runner/ops/nn.h"
#include "runner/ops/serving.h"
#include "runner/ops/views.h"

namespace runner::models {

PagedInputs::PagedInputs(Graph& graph) {
  const auto row_of = [&](const std::string& name) {
    return graph.add(ops::Unsqueeze{0}, {graph.input(name, DType::i64, {"tokens"})}, name + "_row");
  };
  ids = row_of("input_ids");
  state.positions = row_of("position_ids");
  state.cache_slots = graph.input("cache_slots", DType::i64, {"tokens"});
  state.query_offsets = graph.input("query_offsets", DType::i32, {"batch+1"});
  state.kv_lengths = graph.input("kv_lengths", DType::i32, {"batch"});
  state.block_table = graph.input("block_table", DType::i32, {"batch", "max_pages"});
  last_rows = graph.input("last_rows", DType::i32, {"batch"});
}

Value attend_paged(Graph& graph, const AttentionState& state, const Value& query, const Value& key,
                   const Value& value) {
  const auto packed = [&](const Value& by_head, const std::string& name) {
    const Value row = graph.add(ops::Select{0, 0}, {by_head}, name + "_row");
    return graph.add(ops::Transpose{0, 1}, {row}, name + "_by_token");
  };
  const std::vector<Value> pools = graph.add(
      ops::PagedKvWrite{},
      {state.key_cache, state.value_cache, packed(key, "k"), packed(value, "v"), state.cache_slots},
      "cache_write", {"keys", "values"});
  return graph.add(ops::PagedAttention{.is_causal = true, .sliding_window = state.window},
                   {packed(query, "q"), pools[0], pools[1], state.block_table, state.kv_lengths,
                    state.query_offsets},
                   "attention");
}

void add_next_ids(Graph& graph, const LlamaStepOptions& options, const Value& logits,
                  const Value& kv_lengths) {
  if (options.sample) {
    const auto setting = [&](const char* name, DType dtype) {
      return graph.input(name, dtype, {"batch"});
    };
    graph.output("next_ids", graph.add(ops::Sample{},
                                       {logits, setting("seeds", DType::i64), kv_lengths,
                                        setting("temperature", DType::f32),
                                        setting("top_k", DType::i64), setting("top_p", DType::f32)},
                                       "sample"));
  } else if (options.next_ids) {
    // At temperature 0 this is argmax, except that logits which are NaN are a fault.
    graph.output("next_ids", graph.add(ops::Sample{}, {logits, 0, 0, 0}, "argmax"));
  }
}

}  // namespace runner::models
