#include "tools/folder_inputs.h"

#include <algorithm>

#include "src/base/arithmetic.h"
#include "src/base/format.h"

namespace runner::tools {
namespace {

using std::int64_t;
using Integers = std::vector<int64_t>;

Tensor vector_of(const Integers& values) { return Tensor::from({std::ssize(values)}, values); }

TensorMap full_plain_step(int64_t batch, int64_t tokens, int64_t slots) {
  if (tokens > slots) fail(Code::argument, "{} tokens do not fit {} slots", tokens, slots);
  Integers positions;
  Integers last_rows;
  for (int64_t b = 0; b < batch; ++b) {
    for (int64_t t = slots - tokens; t < slots; ++t) positions.push_back(t);
    last_rows.push_back((b + 1) * tokens - 1);
  }
  return {{"position_ids", Tensor::from({batch, tokens}, positions)},
          {"kv_lengths", vector_of(Integers(batch, slots))},
          {"query_lengths", vector_of(Integers(batch, tokens))},
          {"last_rows", vector_of(last_rows)}};
}

/// The sequences share the tokens evenly, and each has pages of its own.
TensorMap full_paged_step(const DimValues& dims) {
  const auto size = [&](const char* name) {
    return dims.contains(name) ? dims.at(name).value() : 0;
  };
  const int64_t batch = size("batch");
  const int64_t tokens = size("tokens");
  const int64_t slots = size("max_pages") * size("page_size");
  const int64_t pages = size("max_pages") + size("encoder_pages");
  if (batch < 1 || tokens < batch || divide_up(tokens, batch) > slots ||
      batch * pages > size("pages")) {
    fail(Code::argument,
         "a step needs from 1 to max_pages * page_size tokens for each of the batch, "
         "and enough pages for all their tables");
  }
  std::map<std::string, Integers> lists{{"query_offsets", {0}}};
  for (int64_t b = 0; b < batch; ++b) {
    const int64_t end = tokens * (b + 1) / batch;
    for (int64_t at = slots - (end - tokens * b / batch); at < slots; ++at) {
      lists["position_ids"].push_back(at);
      lists["cache_slots"].push_back(b * pages * size("page_size") + at);
      lists["sequence_lengths"].push_back(slots);
    }
    for (int64_t i = 0; i < pages; ++i)
      lists[i < size("max_pages") ? "block_table" : "encoder_block_table"].push_back(b * pages + i);
    lists["query_offsets"].push_back(end);
    lists["last_rows"].push_back(end - 1);
    lists["kv_lengths"].push_back(slots);
    lists["encoder_lengths"].push_back(size("encoder_pages") * size("page_size"));
  }
  TensorMap step;
  for (const auto& [name, list] : lists) {
    step[name] = name.ends_with("table") ? Tensor::from({batch, std::ssize(list) / batch}, list)
                                         : vector_of(list);
  }
  return step;
}

}  // namespace

void add_folder_defaults(bool is_step, const std::set<std::string>& names, DimRanges& ranges) {
  const auto fall_back = [&](const char* name, int64_t size) -> int64_t {
    if (!names.contains(name)) return 0;
    return ranges.emplace(name, DimRange{size, size}).first->second.greatest;
  };
  const int64_t batch = fall_back("batch", 1);
  fall_back("height", 224);
  fall_back("width", 224);
  fall_back("encoder_tokens", 128);
  const int64_t page_size = std::max<int64_t>(fall_back("page_size", 16), 1);
  const bool is_paged = names.contains("page_size");
  const int64_t tokens = fall_back("tokens", !is_step ? 128 : is_paged ? batch : 1);
  fall_back("slots", std::max<int64_t>(512, tokens));
  const int64_t longest = std::max<int64_t>(512, divide_up(tokens, std::max<int64_t>(batch, 1)));
  const int64_t pages = fall_back("max_pages", divide_up(longest, page_size));
  fall_back("pages", batch * (pages + fall_back("encoder_pages", 8)));
}

TensorMap full_step(const DimValues& dims) {
  if (dims.contains("page_size")) return full_paged_step(dims);
  return full_plain_step(dims.at("batch").value(), dims.at("tokens").value(),
                         dims.at("slots").value());
}

}  // namespace runner::tools
