#include "runner/ops/serving.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/cases/tables.h"
#include "src/base/arithmetic.h"
#include "src/base/format.h"

namespace runner::test {
namespace {

/// FlashInfer's HND.
Layout heads_first() { return {.order = {0, 2, 1, 3}}; }

Sizes offsets_of(const Sizes& counts) {
  Sizes offsets{0};
  for (const Index count : counts) offsets.push_back(offsets.back() + count);
  return offsets;
}

/// NaN in every row of the first axis from `first` on.
Fill nan_from(Index first) {
  return [=](Array& array, Random&) {
    if (first == array.shape[0]) return;
    std::fill(array.reals.begin() + first * (array.size() / array.shape[0]), array.reals.end(),
              not_a_number);
  };
}

struct Paged {
  Sizes lengths;
  Sizes queries{};  ///< Without them there are no offsets.
  Index heads = 4;
  Index kv_heads = 2;
  Index size = 64;
  Index value_size = 0;  ///< `size` if 0.
  Index page_size = 16;
  Index padding = 0;  ///< Tokens after the last sequence's.
  Index window = 0;
  bool causal = true;
  bool fp8 = false;

  [[nodiscard]] Op op() const {
    return ops::PagedAttention{causal, {}, window > 0 ? std::optional(window) : std::nullopt};
  }

  /// Pages are shuffled. A slot that no query sees holds NaN, and such a page's entry is -1.
  [[nodiscard]] std::vector<Input> inputs(DType dtype) const {
    const Index batch = std::ssize(lengths);
    const Index max_pages = divide_up(batch > 0 ? std::ranges::max(lengths) : 0, page_size) + 1;
    Index pages = 2;
    for (const Index length : lengths) pages += divide_up(length, page_size);
    Sizes free_pages(pages);
    std::iota(free_pages.begin(), free_pages.end(), 0);
    Random random(pages);
    for (Index i = 1; i < pages; ++i) std::swap(free_pages[i], free_pages[random.bits() % (i + 1)]);

    std::vector<double> table(batch * max_pages, -1);
    std::vector<bool> used(pages * page_size);
    for (Index b = 0; b < batch; ++b) {
      const Index count = queries.empty() ? 1 : queries[b];
      const Index first = window > 0 ? std::max<Index>(lengths[b] - count + 1 - window, 0) : 0;
      for (Index slot = first; count > 0 && slot < lengths[b]; ++slot) {
        if (slot == first || slot % page_size == 0) free_pages.pop_back();
        table[b * max_pages + slot / page_size] = static_cast<double>(free_pages.back());
        used[free_pages.back() * page_size + slot % page_size] = true;
      }
    }
    const auto pool = [&](Index width) {
      return tensor(fp8 ? f8e4m3 : dtype, {pages, page_size, kv_heads, width})
          .with([used, row = kv_heads * width](Array& array, Random&) {
            for (Index i = 0; i < array.size(); ++i) {
              if (!used[i / row]) array.reals[i] = not_a_number;
            }
          });
    };
    const DType index = dtype == f16 ? i64 : i32;
    const Index tokens = queries.empty() ? batch : offsets_of(queries).back();
    return {tensor(dtype, {tokens + padding, heads, size}).with(nan_from(tokens)),
            pool(size),
            pool(value_size != 0 ? value_size : size),
            tensor(index, {batch, max_pages}).with(cycle(table)),
            listed(index, lengths),
            queries.empty() ? Input{} : listed(index, offsets_of(queries))};
  }
};

OpCase& add(Table& table, DType dtype, const Paged& p) {
  return table.add(p.op(), p.inputs(dtype))
      .note(text("lengths [{}], queries [{}]", join(p.lengths), join(p.queries)));
}

/// Wide heads, with values of their own and with values that are the first elements of the keys.
void add_latent_cases(Table& table, DType dtype) {
  for (Paged p : std::vector<Paged>{{.lengths = {300, 0, 70}, .heads = 20},
                                    {.lengths = {200, 45, 9}, .queries = {1, 21, 0}, .padding = 2},
                                    {.lengths = {150, 45}, .queries = {1, 3}, .window = 37}}) {
    p.kv_heads = p.window > 0 ? 2 : 1;
    p.size = p.window > 0 ? 264 : 576;
    p.value_size = p.window > 0 ? 200 : 512;
    std::vector<Input> inputs = p.inputs(dtype);
    inputs.resize(8);
    if (p.window > 0) inputs[7] = tensor(f32, {p.heads}).with(normal(3));
    table.add(p.op(), inputs);
    table
        .add_graph(inputs,
                   {{ops::Narrow{3, 0, p.value_size}, {1}}, {p.op(), {0, 1, 8, 3, 4, 5, 6, 7}}})
        .inputs[2] = {};
  }
  table.add(ops::RaggedAttention{true},
            {tensor(dtype, {20, 2, 320}), tensor(dtype, {50, 1, 320}), tensor(dtype, {50, 1, 320}),
             listed(i32, {0, 1, 20}), listed(i32, {0, 30, 50})});
}

void add_paged_faults(Table& table, DType dtype, const Sizes& queries) {
  const Paged p{.lengths = {32, 20}, .queries = queries};
  const auto spoil = [&](std::size_t input, Index place, Index value) {
    OpCase& added = add(table, dtype, p).faults_on(value);
    added.inputs[input] = added.inputs[input].with(plant(static_cast<double>(value), {place}));
    return &added;
  };
  spoil(3, 1, 6);
  spoil(3, 3, -9);
  spoil(3, 4, dtype == f16 ? 4294967297 : 2000000000);
  spoil(4, 1, -3);
  // The length is clamped to the table, all of whose pages must then be there.
  OpCase& too_long = *spoil(4, 0, 49);
  too_long.inputs[3] = too_long.inputs[3].with(between(0, 6));
  for (const std::size_t i : {1, 2}) too_long.inputs[i] = too_long.inputs[i].with(normal(1));
  if (queries.empty()) return;
  spoil(5, 0, 1);
  spoil(5, 1, 977);
  spoil(5, 1, -4);
  spoil(5, 2, 12);
  spoil(5, 2, 23);
}

struct Ragged {
  Sizes queries;
  Sizes keys{};  ///< Without them there are no offsets for the keys.
  Index heads = 4;
  Index kv_heads = 2;
  Index size = 64;
  Index padding = 0;

  [[nodiscard]] std::vector<Input> inputs(DType dtype) const {
    const auto packed = [&](const Sizes& counts, Index own_heads) {
      const Index tokens = offsets_of(counts).back();
      return tensor(dtype, {tokens + padding, own_heads, size}).with(nan_from(tokens));
    };
    const Input kv = packed(keys.empty() ? queries : keys, kv_heads);
    return {packed(queries, heads), kv, kv, listed(dtype == f16 ? i64 : i32, offsets_of(queries)),
            keys.empty() ? Input{} : listed(i32, offsets_of(keys))};
  }
};

std::vector<Input> write_inputs(DType dtype, const Sizes& pool, Index value_size,
                                const Sizes& slots) {
  const Index tokens = std::ssize(slots);
  return {tensor(dtype, pool).state(),
          tensor(dtype, {pool[0], pool[1], pool[2], value_size}).state(),
          tensor(dtype, {tokens, pool[2], pool[3]}), tensor(dtype, {tokens, pool[2], value_size}),
          listed(dtype == f16 ? i64 : i32, slots)};
}

}  // namespace

void paged_cases(Table& table) {
  for (const DType dtype : floating_types) {
    add(table, dtype, {.lengths = {5, 0}});
    add(table, dtype, {.lengths = {700, 1, 16, 17, 0, 255}, .heads = 8, .size = 128});
    add(table, dtype, {.lengths = {5, 0}, .queries = {3, 2}});
    add(table, dtype,
        {.lengths = {150, 300, 9, 77, 40, 131}, .queries = {150, 1, 0, 3, 9, 33}, .padding = 5});
    add(table, dtype,
        {.lengths = {90, 4, 200}, .queries = {40, 20, 1}, .size = 128, .causal = false});
    add(table, dtype, {.lengths = {300, 70, 8}, .window = 37});
    add(table, dtype, {.lengths = {300, 70, 200}, .queries = {1, 70, 50}, .window = 37});
    OpCase& hnd = add(table, dtype, {.lengths = {100, 61}, .queries = {1, 40}});
    hnd.inputs[1].layout = hnd.inputs[2].layout = heads_first();
    add(table, dtype, {.lengths = {100, 61}}).inputs[2].layout = heads_first();
    add(table, dtype, {.lengths = {70, 50}}).inputs.push_back(tensor(dtype, {2, 4, 96}));
    add(table, dtype, {.lengths = {70, 50}, .queries = {2, 40}})
        .inputs.push_back(tensor(boolean, {42, 1, 96}));
    add(table, dtype, {.lengths = {70, 50}, .queries = {1, 9}})
        .inputs.push_back(tensor(f32, {96}).with(cycle({-inf})));
    add(table, dtype, {.lengths = {70, 50}, .queries = {2, 40}})
        .inputs.push_back(tensor(boolean, {96}));
    for (const Sizes& queries : {Sizes{}, Sizes{1, 40}}) {
      const Paged p{.lengths = {70, 50}, .queries = queries};
      std::vector<Input> inputs = p.inputs(dtype);
      table.add(ops::PagedAttention{.is_causal = true, .scale = 1, .softcap = 3}, inputs);
      inputs.resize(7);
      inputs.push_back(tensor(dtype, {4}).with(normal(3)));
      table.add(p.op(), inputs);
    }
    add(table, dtype, {.lengths = {40, 9}, .queries = {1, 9}, .size = 576});
    add_latent_cases(table, dtype);
    for (const Index size : {64, 128, 80, 256, 24}) {
      add(table, dtype,
          {.lengths = {700, 1, 17, 0}, .heads = size == 64 ? 24 : 8, .size = size, .fp8 = true});
      add(table, dtype,
          {.lengths = {150, 300, 77},
           .queries = {150, 1, 3},
           .size = size,
           .window = size == 80 ? 37 : 0,
           .fp8 = true});
    }
    add(table, dtype, {.lengths = {70, 50}, .queries = {1, 40}, .fp8 = true})
        .inputs.push_back(tensor(dtype, {41, 4, 96}));
    add_paged_faults(table, dtype, {});
    add_paged_faults(table, dtype, {20, 1});
  }
  for (const Index heads : {4, 24}) {
    Input& query = add(table, bf16, {.lengths = {40, 1, 9}, .heads = heads, .fp8 = true}).inputs[0];
    query = query.with(plant(1e5, {3})).with(plant(-1e20, {64 * heads + 70}));
  }
  Sizes one_long(70, 20);
  one_long[3] = 700;
  one_long[66] = 5000;
  TypeRota rota;
  for (const Index page_size : {1, 5, 8, 64, 256}) {
    add(table, rota.next(), {.lengths = {130, 7}, .page_size = page_size});
    add(table, bf16, {.lengths = {130, 70}, .queries = {1, 66}, .page_size = page_size});
  }
  for (const Index group : {1, 7, 12, 40}) {
    add(table, f16, {.lengths = {150, 67}, .heads = group, .kv_heads = 1});
    add(table, bf16,
        {.lengths = {150, 67, 30}, .queries = {1, 19, 2}, .heads = group, .kv_heads = 1});
  }
  for (const Index size : {1, 7, 8, 80, 256}) {
    add(table, bf16, {.lengths = {70, 41}, .queries = {1, 20}, .size = size});
  }
  for (const Paged& p : std::vector<Paged>{
           {.lengths = {70, 41}, .queries = {30, 1}, .size = 192, .value_size = 128},
           {.lengths = {3000, 1100}, .queries = {1, 2}, .kv_heads = 1},
           {.lengths = {40, 90, 7, 0}, .queries = {1, 1, 1, 0}, .padding = 1},
           {.lengths = {40, 90, 7, 3, 9}, .queries = {0, 5, 0, 0, 0}},
           {.lengths = {33}, .queries = {1}},
           {.lengths = one_long, .heads = 2, .size = 8},
           {.lengths = one_long, .queries = Sizes(70, 1), .size = 8, .window = 900},
           {.lengths = {4, 4}, .queries = {0, 0}, .padding = 3},
           {.lengths = Sizes(300, 3), .queries = Sizes(300, 2), .heads = 2, .size = 8},
           {.lengths = {}}}) {
    add(table, bf16, p);
  }
  const Input no_pages = tensor(f16, {0, 16, 2, 64});
  table.add(ops::PagedAttention{},
            {tensor(f16, {1, 4, 64}), no_pages, no_pages, tensor(i32, {1, 0}), listed(i32, {0})});
  table.add(ops::PagedAttention{}, {tensor(f16, {3, 4, 64}), no_pages, no_pages,
                                    tensor(i32, {0, 2}), tensor(i32, {0}), listed(i32, {0})});

  const Input pool = tensor(bf16, {5, 8, 2, 32});
  const std::vector<Input> small{tensor(bf16, {12, 4, 32}),
                                 pool,
                                 pool,
                                 tensor(i32, {2, 3}).with(between(0, 5)),
                                 listed(i32, {24, 13}),
                                 listed(i32, {0, 1, 12})};
  table.add_layouts(ops::PagedAttention{true}, small, 3);
  table.add_chained(ops::PagedAttention{true, 0.5}, small);
}

void ragged_cases(Table& table) {
  const auto add = [&](const ops::RaggedAttention& op, DType dtype, const Ragged& p) -> OpCase& {
    return table.add(op, p.inputs(dtype))
        .note(text("queries [{}], keys [{}]", join(p.queries), join(p.keys)));
  };
  for (const DType dtype : floating_types) {
    for (const bool causal : {false, true}) {
      add({causal}, dtype, {.queries = {70, 1, 0, 129, 8}, .padding = 3});
      add({causal}, dtype, {.queries = {5, 40, 1, 3}, .keys = {0, 20, 300, 90}, .size = 128});
    }
    add({true, 0.2, 16}, dtype, {.queries = {100, 2, 30}, .kv_heads = 4});
    OpCase& bad = add({}, dtype, {.queries = {20, 1}, .keys = {30, 9}}).faults_on(40);
    bad.inputs[4] = listed(i32, {0, 30, 40});
    add({}, dtype, {.queries = {20, 1}}).faults_on(19).inputs[3] = listed(i32, {0, 20, 19});
    for (const Index offset : {Index{-4}, (Index{1} << 32) + 20})
      add({}, dtype, {.queries = {20, 1}}).faults_on(offset).inputs[3] =
          listed(i64, {0, offset, 21});
  }
  add({}, f16, {.queries = {1}, .heads = 1, .kv_heads = 1, .size = 1});
  add({true}, bf16, {.queries = {9, 33}, .heads = 9, .kv_heads = 3, .size = 33});
  add({}, f16, {.queries = {}});
  add({}, f16, {.queries = {}, .padding = 2});
  add({}, f16, {.queries = {3}, .keys = {0}});
  const std::vector<Input> small =
      Ragged{.queries = {11, 2}, .keys = {7, 20}, .size = 32}.inputs(f16);
  table.add_layouts(ops::RaggedAttention{}, small, 3);
  table.add_chained(ops::RaggedAttention{}, small);
}

void paged_write_cases(Table& table) {
  const ops::PagedKvWrite op;
  for (const DType dtype : all_types) {
    table.add(op, write_inputs(dtype, {4, 16, 2, 64}, 64, {63, 0, -1, 17, 16}));
    table.add(op, write_inputs(dtype, {3, 5, 3, 7}, 2, {14, 4, 5}));
  }
  for (const DType dtype : floating_types) {
    OpCase& rounded = table.add(op, write_inputs(dtype, {4, 16, 2, 64}, 24, {63, 0, -1, 17}));
    rounded.inputs[0].dtype = rounded.inputs[1].dtype = f8e4m3;
    rounded.inputs[2] = rounded.inputs[2].with(plant(1000, {3})).with(plant(not_a_number, {5}));
  }
  OpCase& hnd = table.add(op, write_inputs(bf16, {4, 16, 2, 64}, 32, {40, 3, 31}));
  hnd.inputs[0].layout = hnd.inputs[1].layout = heads_first();
  table.add(op, write_inputs(f32, {1, 1, 1, 1}, 1, {0}));
  table.add(op, write_inputs(f32, {2, 4, 2, 8}, 8, {}));
  for (const Index slot : {Index{8}, Index{-2}, Index{4294967297}}) {
    table.add(op, write_inputs(f16, {2, 4, 2, 8}, 8, {3, slot, 7})).faults_on(slot);
  }
  table.add_layouts(op, write_inputs(bf16, {3, 4, 2, 16}, 16, {11, 2, -1, 4}), 0);
}

}  // namespace runner::test
