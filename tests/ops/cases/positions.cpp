#include <utility>

#include "ops/cases/tables.h"

// The ops that deal with where a token is.
namespace runner::test {
namespace {

Input positions(DType dtype, Sizes shape, const Sizes& values) {
  Input input = listed(dtype, values);
  input.shape = std::move(shape);
  return input;
}

/// `shape` is the caches'.
std::vector<Input> write_inputs(DType dtype, Sizes shape, const Input& where) {
  const Input cache = tensor(dtype, shape).state();
  shape[2] = where.shape.back();
  return {cache, cache, tensor(dtype, shape), tensor(dtype, shape), where};
}

/// Each row of `lengths` is that many ones, and then zeros.
Input mask(DType dtype, Index tokens, const Sizes& lengths) {
  return tensor(dtype, {std::ssize(lengths), tokens}).with([=](Array& array, Random&) {
    for (Index i = 0; i < array.size(); ++i) array.set(i, i % tokens < lengths[i / tokens] ? 1 : 0);
  });
}

}  // namespace

void kv_cache_cases(Table& table) {
  const Op op = ops::KvCacheWrite{};
  const Input scattered = positions(i32, {2, 3}, {4, 5, 6, 11, 0, 7});
  for (const DType dtype : floating_types) {
    const Sizes shape{2, 3, 12, 32};
    table.add_layouts(op, write_inputs(dtype, shape, scattered), 0);
    for (const Index size : {1, 7, 20, 128})
      table.add(op, write_inputs(dtype, {2, 3, 12, size}, scattered));
    table.add(op, write_inputs(dtype, shape, listed(i64, {9, 2})));
    table.add(op, write_inputs(dtype, shape, positions(i64, {2, 3}, {0, -1, -1, -1, 3, 4})))
        .note("padding");
    table.add(op, write_inputs(dtype, shape, tensor(i32, {0})));
    table.add(op, write_inputs(dtype, {0, 3, 12, 32}, tensor(i32, {0, 2})));
    table.add(op, write_inputs(dtype, {1, 8, 200, 64}, listed(i32, {199})));

    const Fill ascending = [](Array& array, Random&) {
      for (Index i = 0; i < array.size(); ++i) array.integers[i] = i + 3;
    };
    OpCase& prefill =
        table.add(op, write_inputs(dtype, {2, 2, 320, 64}, tensor(i64, {300}).with(ascending)));
    prefill.inputs[2].layout = prefill.inputs[3].layout = {.order = {0, 2, 1, 3}};

    table.add(op, write_inputs(dtype, shape, listed(i32, {10, 11, 12}))).faults_on(12);
    table.add(op, write_inputs(dtype, shape, positions(i32, {2, 1}, {3, -2}))).faults_on(-2);
    table.add(op, write_inputs(dtype, shape, listed(i64, {4294967299}))).faults_on(4294967299);
  }
}

namespace {

void rotary_embedding_cases(Table& table, DType dtype, bool interleaved) {
  const Op op = ops::RotaryEmbedding{.interleaved = interleaved};
  for (const Index size : {2, 6, 16, 80}) {
    for (const Index entries : {size / 2, size}) {
      for (const DType type : {dtype, f32}) {
        const Input cos = tensor(type, {2, 1, 5, entries});
        table.add(op, {tensor(dtype, {2, 3, 5, size}), cos, tensor(type, {5, entries})});
      }
    }
  }
  const Input x = tensor(dtype, {2, 3, 5, 64});
  for (const Index turned : {0, 6, 32}) {
    const Input half = tensor(f32, {5, turned / 2});
    table.add(ops::RotaryEmbedding{interleaved, turned}, {x, half, half});
  }
  const Input whole = tensor(dtype, {5, 64});
  table.add(ops::RotaryEmbedding{interleaved, 64}, {tensor(dtype, {5, 67}), whole, whole});
  table.add(op, {x.laid({.order = {0, 2, 1, 3}, .padding = 64}), whole, whole});
  table.add(op, {tensor(dtype, {0, 5, 64}), whole, whole});
  table.add_layouts(op, {x, whole, whole}, 4);
  table.add_chained(op, {x, whole, whole});
}

}  // namespace

void rope_cases(Table& table) {
  const ops::Rope llama3{.theta = 500000, .rope_type = "llama3", .factor = 32};
  for (const DType dtype : floating_types) {
    const Input x = tensor(dtype, {2, 3, 5, 64});
    const Input near = tensor(i32, {2, 5}).with(between(0, 2048));
    const Input far = tensor(i64, {2, 5}).with(between(90000, 100001));
    for (const bool interleaved : {false, true}) {
      rotary_embedding_cases(table, dtype, interleaved);
      const Op op = ops::Rope{.interleaved = interleaved};
      for (const Index size : {2, 6, 16, 40, 80, 128, 512}) {
        table.add(op, {tensor(dtype, {2, 3, 5, size}), far});
      }
      table.add(op, {x});
      table.add(op, {x, listed(i64, {7, 0, -3, -50000, 100000})});
      table.add(op, {x.laid({.order = {0, 2, 1, 3}, .padding = 64}), near})
          .into({.order = {0, 2, 1, 3}});
      table.add(op, {x.laid({.offset = 1}), near});
      table.add_chained(op, {x, near});
    }
    const Op op = ops::Rope{};
    table.add_layouts(op, {x, near}, 4);
    table.add(op, {tensor(dtype, {1, 32, 1, 64}), listed(i32, {2000})});
    table.add(op, {tensor(dtype, {1, 9, 300, 64})});
    table.add(op, {tensor(dtype, {1, 1, 70000, 2})});
    table.add(op, {tensor(dtype, {2, 3, 0, 64}), tensor(i32, {0})});
    table.add(llama3, {x, far});
    table.add(ops::Rope{.theta = 1e6, .rope_type = "linear", .factor = 4}, {x, far});
    table.add(ops::Rope{.rope_type = "llama3",
                        .factor = 8,
                        .low_freq_factor = 2,
                        .high_freq_factor = 16,
                        .original_max_position_embeddings = 512},
              {x, near});
  }
}

void mask_cases(Table& table) {
  const Op op = ops::MaskLengths{};
  for (const DType dtype : {i8, u8, i32, i64, boolean}) {
    table.add(op, {mask(dtype, 1, {1, 0})});
    table.add(op, {mask(dtype, 37, {37, 0, 1, 32, 33})});
    table.add(op, {mask(dtype, 3000, {2999, 1025})});
    table.add(op, {mask(dtype, 8, {3, 8}).with(plant(-128, {0, 9}))}).note("not only ones");
    table.add(op, {mask(dtype, 8, {})});
    table.add(op, {mask(dtype, 0, {0, 0})});
    table.add(op, {mask(dtype, 70, {70, 5, 9, 32}).with(plant(1, {3 * 70 + 64}))}).faults_on(3);
    table.add(op, {mask(dtype, 9, {9, 4, 9}).with(plant(0, {18}))}).faults_on(2);
  }
  table.add_layouts(op, {mask(i64, 40, {17, 40, 3})}, 1);
  table.add(op, {mask(i64, 4, {2, 1}).with(plant(0x1p32, {1}))}).note("only high bits");
}

}  // namespace runner::test
