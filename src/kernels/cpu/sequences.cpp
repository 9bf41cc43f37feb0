#include <cmath>
#include <numbers>

#include "src/kernels/cpu/cpu.h"

// The ops that read ids, positions and masks.
namespace runner::cpu {
namespace {

void embedding(const Arguments& arguments, Stream /*stream*/) {
  const TensorDesc& ids = arguments.problem.inputs[0];
  const TensorDesc& table = arguments.problem.inputs[1];
  const std::int64_t width = table.shape[1];
  const std::size_t bytes = size_of(table.dtype);
  const Loop<1> rows = axes_loop<1>({&ids}, 0, ids.rank());
  for (std::int64_t row = 0; row < rows.count; ++row) {
    const std::int64_t id = integer(arguments, 0, rows.offsets(row)[0]);
    if (id >= 0 && id < table.shape[0]) {
      copy_elements(arguments.outputs[0], row * width, 1, arguments.inputs[1],
                    id * table.strides[0], table.strides[1], width, bytes);
    } else {
      arguments.fault.report(id);
      std::memset(arguments.output<char>(0) + row * width * bytes, 0, width * bytes);
    }
  }
}

std::int64_t row_offset(const TensorDesc& desc, std::int64_t item, std::int64_t head,
                        std::int64_t token) {
  return item * desc.strides[0] + head * desc.strides[1] + token * desc.strides[2];
}

std::int64_t position_of(const Arguments& arguments, std::size_t input, std::int64_t item,
                         std::int64_t token) {
  const auto [item_stride, token_stride] = position_strides(arguments.problem.inputs[input]);
  return integer(arguments, input, item * item_stride + token * token_stride);
}

void kv_cache_write(const Arguments& arguments, Stream /*stream*/) {
  const auto& inputs = arguments.problem.inputs;
  const Shape& shape = inputs[2].shape;
  for (std::int64_t row = 0; row < shape[0] * shape[2]; ++row) {
    const std::int64_t item = row / shape[2];
    const std::int64_t token = row % shape[2];
    const std::int64_t slot = position_of(arguments, 4, item, token);
    if (slot < -1 || slot >= inputs[0].shape[2]) arguments.fault.report(slot);
    if (slot < 0 || slot >= inputs[0].shape[2]) continue;
    for (std::int64_t head = 0; head < shape[1]; ++head) {
      for (const std::size_t i : {0, 1}) {
        const TensorDesc& cache = inputs[i];
        const TensorDesc& fresh = inputs[i + 2];
        copy_elements(arguments.outputs[i], row_offset(cache, item, head, slot), cache.strides[3],
                      arguments.inputs[i + 2], row_offset(fresh, item, head, token),
                      fresh.strides[3], fresh.shape[3], size_of(cache.dtype));
      }
    }
  }
}

struct Rotation {
  std::vector<std::uint64_t> frequencies;
  bool interleaved = false;
};

Prepared prepare_rope(const Case& problem, const Choice& /*choice*/) {
  const auto params = problem.op.as<ops::Rope>();
  const std::int64_t size = problem.inputs[0].shape[3];
  return Prepared::of(Rotation{rope_frequencies(params, size), params.interleaved},
                      worker_scratch(2 * size));
}

void rope(const Arguments& arguments, Stream /*stream*/) {
  const auto& rotation = arguments.data<Rotation>();
  const TensorDesc& input = arguments.problem.inputs[0];
  const TensorDesc& output = arguments.problem.outputs[0];
  const std::int64_t tokens = input.shape[2];
  const std::int64_t size = input.shape[3];
  const std::int64_t pairs = size / 2;
  for_each(arguments, input.shape[0] * tokens, 8 * input.shape[1] * size,
           [&](std::int64_t row, int worker) {
             const std::int64_t item = row / tokens;
             const std::int64_t token = row % tokens;
             const std::int64_t position =
                 arguments.problem.has(1) ? position_of(arguments, 1, item, token) : token;
             float* x = worker_part(arguments.scratch, 2 * size, worker);
             float* cos = x + size;
             float* sin = cos + pairs;
             for (std::int64_t i = 0; i < pairs; ++i) {
               const std::uint64_t phase =
                   rotation.frequencies[i] * static_cast<std::uint64_t>(position);
               const double angle = std::ldexp(static_cast<double>(phase), -63) * std::numbers::pi;
               cos[i] = static_cast<float>(std::cos(angle));
               sin[i] = static_cast<float>(std::sin(angle));
             }
             for (std::int64_t head = 0; head < input.shape[1]; ++head) {
               load_elements(arguments.inputs[0], input.dtype, row_offset(input, item, head, token),
                             input.strides[3], size, x);
               for (std::int64_t i = 0; i < pairs; ++i) {
                 float& a = x[rotation.interleaved ? 2 * i : i];
                 float& b = x[rotation.interleaved ? 2 * i + 1 : i + pairs];
                 const float rotated = a * cos[i] - b * sin[i];
                 b = b * cos[i] + a * sin[i];
                 a = rotated;
               }
               store_elements(arguments.outputs[0], output.dtype,
                              row_offset(output, item, head, token), output.strides[3], size, x);
             }
           });
}

void mask_lengths(const Arguments& arguments, Stream /*stream*/) {
  const TensorDesc& mask = arguments.problem.inputs[0];
  for (std::int64_t row = 0; row < mask.shape[0]; ++row) {
    std::int32_t length = 0;
    for (std::int64_t token = 0; token < mask.shape[1]; ++token) {
      if (integer(arguments, 0, row * mask.strides[0] + token * mask.strides[1]) == 0) continue;
      if (length++ != token) arguments.fault.report(row);
    }
    arguments.output<std::int32_t>(0)[row] = length;
  }
}

}  // namespace

void add_sequence_kernels(KernelDefs& defs) {
  defs.push_back(reference(ops::Embedding::name,
                           {.launch = embedding, .describe_fault = describe_embedding_fault}));
  defs.push_back(reference(ops::KvCacheWrite::name,
                           {.launch = kv_cache_write, .describe_fault = describe_cache_fault}));
  defs.push_back(reference(ops::Rope::name, {.prepare = prepare_rope, .launch = rope}));
  defs.push_back(reference(ops::MaskLengths::name,
                           {.launch = mask_lengths, .describe_fault = describe_mask_fault}));
}

}  // namespace runner::cpu
