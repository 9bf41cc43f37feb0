#include <algorithm>
#include <cmath>
#include <limits>

#include "src/kernels/common/attention_shape.h"
#include "src/kernels/common/serving.h"
#include "src/kernels/cpu/cpu.h"

namespace runner::cpu {
namespace {

/// A worker's scratch: the query, the sum, and one key or value.
std::int64_t worker_floats(const AttentionShape& shape) {
  return shape.size + shape.value_size + std::max(shape.size, shape.value_size);
}

Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const AttentionShape shape(problem);
  return Prepared::of(shape, worker_scratch(worker_floats(shape)));
}

std::int64_t entry(const Arguments& arguments, std::size_t input, std::int64_t index) {
  return integer(arguments, input, index * arguments.problem.inputs[input].strides[0]);
}

std::int64_t offset_of(const AttentionShape::OperandStrides& strides, std::int64_t item,
                       std::int64_t head, std::int64_t token) {
  return item * strides.item + head * strides.head + token * strides.token;
}

bool check_offsets(const Arguments& arguments, std::size_t input, std::int64_t most,
                   AttentionFault fault) {
  if (!arguments.problem.has(input)) return true;
  std::int64_t previous = 0;
  for (std::int64_t i = 0; i < arguments.problem.inputs[input].shape[0]; ++i) {
    const std::int64_t offset = entry(arguments, input, i);
    if (offset < previous || offset > (i == 0 ? 0 : most)) {
      arguments.fault.report(offset, fault);
      return false;
    }
    previous = offset;
  }
  return true;
}

/// A range of queries or keys.
struct Extent {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

Extent extent_of(const Arguments& arguments, std::size_t offsets, std::size_t lengths,
                 std::int64_t item, std::int64_t most, AttentionFault fault) {
  if (arguments.problem.has(offsets)) {
    const std::int64_t first = entry(arguments, offsets, item);
    return {first, entry(arguments, offsets, item + 1) - first};
  }
  const std::int64_t given =
      arguments.problem.has(lengths) ? entry(arguments, lengths, item) : most;
  if (given < 0 || given > most) arguments.fault.report(given, fault);
  return {0, std::clamp<std::int64_t>(given, 0, most)};
}

/// One sequence of a launch.
struct Sequence {
  const Arguments& arguments;
  const AttentionShape& shape;
  std::int64_t item;
  Extent queries;
  Extent keys;

  /// The keys that a query sees, before the mask is applied.
  [[nodiscard]] Extent visible(std::int64_t token) const {
    const auto key_at = [&](std::int64_t distance) {
      return std::clamp<std::int64_t>(token + keys.count - queries.count + distance, 0, keys.count);
    };
    const bool has_window = shape.window > 0;
    const std::int64_t first = has_window ? key_at(1 - shape.window) : 0;
    const std::int64_t end = shape.causal ? key_at(1)
                             : has_window ? key_at(shape.window)
                                          : keys.count;
    return {first, end - first};
  }

  [[nodiscard]] std::int64_t page_of(std::int64_t slot) const {
    const Strides& strides = arguments.problem.inputs[shape.inputs.block_table].strides;
    return integer(arguments, shape.inputs.block_table,
                   item * strides[0] + slot / shape.page_size * strides[1]);
  }

  [[nodiscard]] bool is_page(std::int64_t page) const { return page >= 0 && page < shape.pages; }

  /// Runs before the workers start, since they must not report faults concurrently.
  void check_pages() const {
    for (std::int64_t slot = visible(0).first; queries.count > 0 && slot < keys.count; ++slot) {
      if (!is_page(page_of(slot))) arguments.fault.report(page_of(slot), bad_page);
    }
  }

  /// Reads a key (input 1) or a value (input 2).
  const float* row(std::size_t input, std::int64_t head, std::int64_t slot, float* buffer) const {
    const AttentionShape::OperandStrides& strides = input == 1 ? shape.key : shape.value;
    const std::int64_t size = input == 1 ? shape.size : shape.value_size;
    std::int64_t offset = 0;
    if (!shape.paged()) {
      offset = offset_of(strides, item, head, keys.first + slot);
    } else if (const std::int64_t page = page_of(slot); is_page(page)) {
      offset = offset_of(strides, page, head, slot % shape.page_size);
    } else {
      std::fill_n(buffer, size, 0.F);
      return buffer;
    }
    return floats(arguments, input, offset, strides.element, size, buffer);
  }

  [[nodiscard]] float bias(std::int64_t head, std::int64_t token, std::int64_t slot) const {
    const auto term = [&](std::size_t input, const AttentionShape::OperandStrides& strides,
                          std::int64_t own_item) {
      if (!arguments.problem.has(input)) return 0.F;
      const DType dtype = arguments.problem.inputs[input].dtype;
      const auto value = load_element<float>(
          arguments.inputs[input], dtype,
          offset_of(strides, own_item, head, queries.first + token) + slot * strides.element);
      return dtype != DType::boolean ? value : value != 0 ? 0 : -INFINITY;
    };
    return term(shape.inputs.mask, shape.mask, item % shape.mask_period) +
           term(shape.inputs.key_mask, shape.key_mask, item);
  }

  [[nodiscard]] float capped(float score) const {
    return shape.softcap > 0 ? shape.softcap * std::tanh(score / shape.softcap) : score;
  }

  /// Computes one query's result, with an online softmax.
  void attend(std::int64_t head, std::int64_t token, float* scratch) const {
    const float* query =
        floats(arguments, 0, offset_of(shape.query, item, head, queries.first + token),
               shape.query.element, shape.size, scratch);
    float* sum = scratch + shape.size;
    float* buffer = sum + shape.value_size;
    std::fill_n(sum, shape.value_size, 0.F);
    float row_max = std::numeric_limits<float>::lowest();
    float row_sum = 0;
    if (shape.has_sinks()) {
      const TensorDesc& sinks = arguments.problem.inputs[shape.inputs.sinks];
      const auto sink = load_element<float>(arguments.inputs[shape.inputs.sinks], sinks.dtype,
                                            head * sinks.strides[0]);
      row_max = std::max(row_max, sink);
      row_sum = std::exp(sink - row_max);
    }
    const Extent seen = visible(token);
    for (std::int64_t slot = seen.first; slot < seen.first + seen.count; ++slot) {
      const float added = bias(head, token, slot);
      if (added == -INFINITY) continue;
      const float score =
          capped(shape.scale * dot(query, row(1, head / shape.group(), slot, buffer), shape.size)) +
          added;
      const float rescale = score > row_max ? std::exp(row_max - score) : 1;
      row_max = std::max(row_max, score);
      const float weight = std::exp(score - row_max);
      const float* value = row(2, head / shape.group(), slot, buffer);
      for (std::int64_t i = 0; i < shape.value_size; ++i)
        sum[i] = sum[i] * rescale + weight * value[i];
      row_sum = row_sum * rescale + weight;
    }
    for (std::int64_t i = 0; row_sum != 0 && i < shape.value_size; ++i) sum[i] /= row_sum;
    store_elements(arguments.outputs[0], arguments.problem.outputs[0].dtype,
                   offset_of(shape.output, item, head, queries.first + token), shape.output.element,
                   shape.value_size, sum);
  }
};

void attention(const Arguments& arguments, Stream /*stream*/) {
  const auto& shape = arguments.data<AttentionShape>();
  const AttentionShape::Inputs& inputs = shape.inputs;
  std::memset(arguments.outputs[0], 0, arguments.problem.outputs[0].bytes());
  if (!check_offsets(arguments, inputs.query_offsets, shape.tokens, bad_query_offset) ||
      !check_offsets(arguments, inputs.kv_offsets, shape.slots, bad_kv_offset)) {
    return;
  }
  for (std::int64_t item = 0; item < shape.batch; ++item) {
    const Extent keys = extent_of(arguments, inputs.kv_offsets, inputs.kv_lengths, item,
                                  shape.slots, bad_kv_length);
    const Extent queries = extent_of(arguments, inputs.query_offsets, inputs.query_lengths, item,
                                     shape.tokens, bad_query_length);
    const Sequence sequence{arguments, shape, item, queries, keys};
    if (shape.paged()) sequence.check_pages();
    const std::int64_t cost = (keys.count + 1) * (shape.size + shape.value_size);
    for_each(arguments, shape.heads * queries.count, cost, [&](std::int64_t row, int worker) {
      sequence.attend(row / queries.count, row % queries.count,
                      worker_part(arguments.scratch, worker_floats(shape), worker));
    });
  }
}

}  // namespace

void add_attention_kernel(KernelDefs& defs) {
  for (const auto op : attention_ops) {
    defs.push_back(reference(
        op, {.prepare = prepare, .launch = attention, .describe_fault = describe_attention_fault}));
  }
}

}  // namespace runner::cpu
