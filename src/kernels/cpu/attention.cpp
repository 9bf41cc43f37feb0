#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/attention_shape.h"
#include "kernels/cpu/cpu.h"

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

std::int64_t given_length(const Arguments& arguments, std::size_t input, std::int64_t item,
                          std::int64_t most) {
  if (!arguments.problem.has(input)) return most;
  return integer(arguments, input, item * arguments.problem.inputs[input].strides[0]);
}

/// One query against the first `visible` keys, with a running maximum.
void attend(const Arguments& arguments, std::int64_t item, std::int64_t head, std::int64_t token,
            std::int64_t visible, float* scratch) {
  const auto& shape = arguments.data<AttentionShape>();
  const auto row = [&](std::size_t input, std::int64_t own_head, std::int64_t index,
                       float* buffer) {
    const TensorDesc& desc = arguments.problem.inputs[input];
    const std::int64_t offset =
        item * desc.strides[0] + own_head * desc.strides[1] + index * desc.strides[2];
    return floats(arguments, input, offset, desc.strides[3], desc.shape[3], buffer);
  };
  const float* query = row(0, head, token, scratch);
  float* sum = scratch + shape.size;
  float* buffer = sum + shape.value_size;
  std::fill_n(sum, shape.value_size, 0.F);
  float greatest = std::numeric_limits<float>::lowest();
  float total = 0;
  for (std::int64_t slot = 0; slot < visible; ++slot) {
    const float score =
        shape.scale * dot(query, row(1, head / shape.group(), slot, buffer), shape.size);
    const float shrink = score > greatest ? std::exp(greatest - score) : 1;
    greatest = std::max(greatest, score);
    const float weight = std::exp(score - greatest);
    const float* value = row(2, head / shape.group(), slot, buffer);
    for (std::int64_t i = 0; i < shape.value_size; ++i)
      sum[i] = sum[i] * shrink + weight * value[i];
    total = total * shrink + weight;
  }
  for (std::int64_t i = 0; total != 0 && i < shape.value_size; ++i) sum[i] /= total;
  const TensorDesc& out = arguments.problem.outputs[0];
  store_elements(arguments.outputs[0], out.dtype,
                 item * out.strides[0] + head * out.strides[1] + token * out.strides[2],
                 out.strides[3], shape.value_size, sum);
}

void attention(const Arguments& arguments, Stream /*stream*/) {
  const auto& shape = arguments.data<AttentionShape>();
  for (std::int64_t item = 0; item < shape.batch; ++item) {
    const auto length = [&](std::size_t input, std::int64_t most, AttentionFault fault) {
      const std::int64_t given = given_length(arguments, input, item, most);
      if (given < 0 || given > most) arguments.fault.report(given, fault);
      return std::clamp<std::int64_t>(given, 0, most);
    };
    const std::int64_t keys = length(3, shape.slots, bad_kv_length);
    const std::int64_t queries = length(4, shape.tokens, bad_query_length);
    const std::int64_t cost = (keys + 1) * (shape.size + shape.value_size);
    for_each(arguments, shape.heads * shape.tokens, cost, [&](std::int64_t row, int worker) {
      const std::int64_t token = row % shape.tokens;
      const std::int64_t visible = token >= queries ? 0
                                   : shape.causal   ? token + 1 + keys - queries
                                                    : keys;
      attend(arguments, item, row / shape.tokens, token, visible,
             worker_part(arguments.scratch, worker_floats(shape), worker));
    });
  }
}

}  // namespace

void add_attention_kernel(KernelDefs& defs) {
  defs.push_back(reference(
      ops::Attention::name,
      {.prepare = prepare, .launch = attention, .describe_fault = describe_attention_fault}));
}

}  // namespace runner::cpu
