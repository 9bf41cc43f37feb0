#include "models/engine/step_inputs.h"

#include <algorithm>

#include "runner/ops.h"
#include "src/base/format.h"

namespace runner::engine {

using std::int32_t, std::int64_t;

void check_inputs(const Graph& step) {
  const ValueType by_token{DType::i64, {"tokens"}};
  const ValueType by_row{DType::i32, {"batch"}};
  const std::map<std::string, ValueType> known{
      {"input_ids", by_token},
      {"position_ids", by_token},
      {"cache_slots", by_token},
      {"sequence_lengths", by_token},
      {"query_offsets", {DType::i32, {"batch+1"}}},
      {"kv_lengths", by_row},
      {"last_rows", by_row},
      {"encoder_lengths", by_row},
      {"block_table", {DType::i32, {"batch", "max_pages"}}},
      {"encoder_block_table", {DType::i32, {"batch", "encoder_pages"}}}};
  for (const auto& [name, type] : step.inputs()) {
    if (!known.contains(name) || known.at(name) != type)
      fail(Code::graph, "'{}' has the input '{}', {}, which no step has", step.name(), name, type);
  }
}

int64_t slot_of(const std::vector<Page>& pages, int64_t position, int64_t page_size) {
  return pages[position / page_size] * page_size + position % page_size;
}

bool fill_inputs(const models::PackedTensors& inputs, const Step& step, int64_t page_size) {
  const auto set = [&]<class T>(std::string_view name, const std::vector<T>& values, T padding) {
    const std::span<T> all = inputs.values<T>(name);
    if (!all.empty()) std::fill(std::ranges::copy(values, all.begin()).out, all.end(), padding);
  };
  std::vector<int64_t> ids, positions, slots, lengths;                // NOLINT(*-declaration)
  std::vector<int32_t> offsets{0}, keys, last_rows, encoder_lengths;  // NOLINT(*-declaration)
  for (const Row& row : step) {
    const Sequence& own = *row.sequence;
    for (int64_t at = row.first; at < row.first + row.count; ++at) {
      ids.push_back(at < std::ssize(own.tokens()) ? own.tokens()[at] : -1 - row.source);
      positions.push_back(at);
      slots.push_back(slot_of(own.pages, at, page_size));
      lengths.push_back(row.length);
    }
    offsets.push_back(static_cast<int32_t>(ids.size()));
    last_rows.push_back(offsets.back() - 1);
    keys.push_back(static_cast<int32_t>(row.first + row.count));
    encoder_lengths.push_back(static_cast<int32_t>(own.encoder_length));
  }
  set("input_ids", ids, int64_t{0});
  set("position_ids", positions, int64_t{0});
  set("cache_slots", slots, int64_t{-1});
  set("sequence_lengths", lengths, int64_t{1});
  set("query_offsets", offsets, offsets.back());
  set("kv_lengths", keys, 0);
  set("last_rows", last_rows, 0);
  set("encoder_lengths", encoder_lengths, 0);

  const std::size_t batch = inputs.values<int32_t>("kv_lengths").size();
  for (const auto& [name, pages] : {std::pair("block_table", &Sequence::pages),
                                    std::pair("encoder_block_table", &Sequence::encoder_pages)}) {
    const std::span<int32_t> table = inputs.values<int32_t>(name);
    for (std::size_t row = 0; !table.empty() && row < step.size(); ++row) {
      std::ranges::copy((*step[row].sequence).*pages,
                        table.subspan(row * (table.size() / batch)).begin());
    }
  }
  return std::ranges::min(ids) < 0;
}

Graph feeding_graph() {
  Graph graph("feed");
  const Value ids = graph.input("ids", DType::i64, {"tokens"});
  const Value drawn = graph.input("drawn", DType::i64, {"rows"});
  const Value rows = graph.add(ops::Maximum{}, {graph.add(ops::Sub{}, {-1, ids}), 0});
  graph.output("input_ids",
               graph.add(ops::Where{}, {graph.add(ops::Lt{}, {ids, 0}),
                                        graph.add(ops::Gather{}, {drawn, rows}), ids}));
  return graph;
}

}  // namespace runner::engine
