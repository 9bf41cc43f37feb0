#include <algorithm>
#include <utility>

#include "ops/cases/tables.h"
#include "src/base/format.h"

namespace runner::test {
namespace {

/// How a projection leaves its heads, and how the GPU kernels lay out their result.
Layout by_token() { return {.order = {0, 2, 1, 3}}; }

struct Problem {
  Index batch = 1;  ///< Or the number of lengths, if there are some.
  Index heads = 4;
  Index kv_heads = 2;
  Index tokens = 1;
  Index slots = 0;
  Index size = 64;
  Index value_size = 0;  ///< `size` if 0.
  Sizes kv_lengths{};
  Sizes query_lengths{};
  bool causal = false;
  bool nan_padding = true;
};

Fill nan_beyond(Sizes lengths) {
  return [lengths = std::move(lengths)](Array& array, Random&) {
    const Sizes& shape = array.shape;
    for (Index row = 0; !lengths.empty() && row < shape[0] * shape[1] * shape[2]; ++row) {
      if (row % shape[2] < lengths[row / shape[2] / shape[1]]) continue;
      std::fill_n(array.reals.begin() + row * shape[3], shape[3], not_a_number);
    }
  };
}

std::vector<Input> inputs_of(DType dtype, const Problem& p) {
  const Index batch = std::max({p.batch, std::ssize(p.kv_lengths), std::ssize(p.query_lengths)});
  const auto padded = [&](Sizes shape, const Sizes& lengths) {
    return tensor(dtype, std::move(shape)).with(nan_beyond(p.nan_padding ? lengths : Sizes{}));
  };
  const auto given = [&](const Sizes& lengths) {
    return lengths.empty() ? Input{} : listed(dtype == f16 ? i64 : i32, lengths);
  };
  return {
      padded({batch, p.heads, p.tokens, p.size}, p.query_lengths),
      padded({batch, p.kv_heads, p.slots, p.size}, p.kv_lengths),
      padded({batch, p.kv_heads, p.slots, p.value_size != 0 ? p.value_size : p.size}, p.kv_lengths),
      given(p.kv_lengths), given(p.query_lengths)};
}

OpCase& add(Table& table, DType dtype, const Problem& p) {
  OpCase& added = table.add(ops::Attention{p.causal}, inputs_of(dtype, p)).into(by_token());
  if (p.kv_lengths.empty() && p.query_lengths.empty()) return added;
  return added.note(text("kv_lengths [{}], query_lengths [{}]{}", join(p.kv_lengths),
                         join(p.query_lengths), p.nan_padding ? ", NaN beyond" : ""));
}

/// Query, key and value as views of one projection, and the result merged again.
void add_from_qkv(Table& table, DType dtype, const Problem& p) {
  const Index heads = p.heads + 2 * p.kv_heads;
  const Op swap = ops::Transpose{1, 2};
  table.add_graph({tensor(dtype, {p.batch, p.tokens, heads * p.size}),
                   p.kv_lengths.empty() ? Input{} : listed(i32, p.kv_lengths)},
                  {{ops::Reshape{{p.batch, p.tokens, heads, p.size}}, {0}},
                   {swap, {2}},
                   {ops::Split{{p.heads, p.kv_heads, p.kv_heads}, 1}, {3}},
                   {ops::Attention{p.causal}, {4, 5, 6, 1, 1}},
                   {swap, {7}},
                   {ops::Reshape{{p.batch, p.tokens, -1}}, {8}}});
}

/// Rows that see no key get the mean of the values. The attention is there for the rule's sake.
void add_hidden_rows(Table& table, DType dtype) {
  for (const auto& [size, hides] :
       {std::pair(64, false), std::pair(64, true), std::pair(40, true)}) {
    const Input heads = tensor(dtype, {2, 3, 70, size});
    const Input sees = tensor(boolean, {2, 1, 70, 1});
    const std::vector<Input> inputs{heads, heads, hides ? sees : sees.with(cycle({1}))};
    std::vector<Step> steps{
        {ops::Attention{}, {0, 0, 1}}, {ops::Mean{Sizes{2}, true}, {1}}, {ops::Where{}, {2, 3, 4}}};
    table.add_graph(inputs, steps);
    steps.push_back({ops::Neg{}, {5}});
    table.add_graph(inputs, steps).note("in place");
  }
}

void add_faults(Table& table, DType dtype, Index tokens) {
  const Problem base{.tokens = tokens, .slots = 40, .causal = true};
  for (const Index length : {41, -7}) {
    Problem p = base;
    p.kv_lengths = {30, length};
    add(table, dtype, p).faults_on(length);
  }
  Problem p = base;
  p.query_lengths = {977, 1};
  add(table, dtype, p).faults_on(977);
}

}  // namespace

void decode_cases(Table& table) {
  TypeRota rota;
  for (const DType dtype : floating_types) {
    for (const Index group : {1, 3, 4, 7, 8, 32}) {
      add(table, dtype, {.heads = 2 * group, .slots = 150, .kv_lengths = {150, 67}});
    }
    for (const Index size : {32, 80, 96, 128, 256}) {
      add(table, dtype, {.slots = 200, .size = size, .kv_lengths = {3, 131}});
    }
    for (const Index tokens : {2, 3, 4}) {
      add(table, dtype,
          {.heads = 8,
           .tokens = tokens,
           .slots = 300,
           .size = tokens == 3 ? 128 : 64,
           .kv_lengths = {300, 129, 2},
           .causal = true});
    }
    add(table, dtype, {.slots = 8, .kv_lengths = {5, 0}});
    add(table, dtype,
        {.kv_heads = 1, .slots = 3000, .kv_lengths = {3000, 0, 1, 1025}, .causal = true});
    add(table, dtype,
        {.tokens = 4,
         .slots = 70,
         .kv_lengths = {70, 33, 9},
         .query_lengths = {1, 3, 0},
         .causal = true});
    add_faults(table, dtype, 1);
  }
  for (const Index slots : {0, 1, 2, 31, 32, 33, 127, 257, 1024, 2049}) {
    add(table, rota.next(), {.slots = slots, .causal = slots % 2 == 1});
  }
  for (const Index size : {1, 7, 20, 33, 72, 130, 512}) {
    add(table, rota.next(), {.slots = 90, .size = size, .kv_lengths = {90, 41}});
  }
  for (const Problem& p : std::vector<Problem>{
           {.slots = 100, .size = 64, .value_size = 128},
           {.slots = 100, .size = 192, .value_size = 128},
           {.slots = 100, .size = 32, .value_size = 5},
           {.heads = 14, .tokens = 3, .slots = 600},
           {.heads = 32, .kv_heads = 1, .tokens = 4, .slots = 260, .size = 128, .causal = true},
           {.heads = 9, .kv_heads = 3, .slots = 512, .kv_lengths = {40}, .nan_padding = false},
           {.batch = 70, .heads = 8, .kv_heads = 4, .slots = 20, .size = 32},
           {.batch = 35000, .heads = 2, .slots = 2, .size = 2},
           {.tokens = 0, .slots = 8}}) {
    add(table, rota.next(), p);
  }
  add(table, bf16,
      {.heads = 32, .kv_heads = 8, .slots = 2048, .kv_lengths = {2001}, .causal = true});
  add(table, f16, {.heads = 8, .kv_heads = 1, .slots = 2500, .size = 128}).into({});
  add(table, f16, {.slots = 8, .kv_lengths = {4294967299}}).faults_on(4294967299);
  table.add(ops::Attention{},
            {tensor(f16, {0, 4, 1, 64}), tensor(f16, {0, 2, 8, 64}), tensor(f16, {0, 2, 8, 64})});

  const Problem small{.slots = 70, .kv_lengths = {70, 33}, .nan_padding = false};
  for (const DType dtype : {f32, f16})
    table.add_layouts(ops::Attention{}, inputs_of(dtype, small), 4);
  for (const DType dtype : floating_types) {
    table.add(ops::Attention{.scale = 1}, inputs_of(dtype, {.slots = 700}));
    table.add_chained(ops::Attention{}, inputs_of(dtype, {.slots = 700}));
    OpCase& token_major = add(table, dtype, {.slots = 300, .kv_lengths = {300, 77}});
    token_major.inputs[1].layout = token_major.inputs[2].layout = by_token();
    add_from_qkv(table, dtype, {.batch = 2, .tokens = 2, .causal = true});
  }
}

void window_cases(Table& table) {
  TypeRota rota;
  for (const Index window : {1, 5, 64, 100, 1000}) {
    const ops::Attention op{.is_causal = true, .sliding_window = window};
    for (const Problem& p : std::vector<Problem>{
             {.slots = 400, .kv_lengths = {400, 101, 64, 0}},
             {.tokens = 3, .slots = 200, .size = 128, .kv_lengths = {200, 2}},
             {.heads = 2, .tokens = 200, .slots = 200, .size = 32},
             {.tokens = 40, .slots = 300, .kv_lengths = {300, 30}, .query_lengths = {33, 40}}}) {
      table.add(op, inputs_of(rota.next(), p));
    }
  }
  // What has slid out of every window is as good as unused.
  const auto add_nan_before = [&](DType dtype, Index window, const Problem& p) {
    const Index queries = p.query_lengths.empty() ? p.tokens : p.query_lengths[0];
    std::vector<Input> inputs = inputs_of(dtype, p);
    for (const std::size_t i : {1, 2}) {
      inputs[i] = inputs[i].with([=](Array& array, Random&) {
        std::fill_n(array.reals.begin(), (p.slots - queries - window + 1) * p.size, not_a_number);
      });
    }
    const ops::Attention op{.is_causal = true, .sliding_window = window};
    table.add(op, inputs).note("NaN before");
  };
  for (const DType dtype : floating_types) {
    for (const Index tokens : {1, 70})
      add_nan_before(dtype, 50, {.kv_heads = 1, .tokens = tokens, .slots = 200});
    // The first tile of these starts before row 0.
    add_nan_before(dtype, 120, {.kv_heads = 1, .tokens = 192, .slots = 192, .query_lengths = {40}});
    add_nan_before(dtype, 200, {.kv_heads = 1, .tokens = 320, .slots = 320, .query_lengths = {99}});
  }

  for (const Index tokens : {1, 3, 70}) {
    const auto add_masked = [&](const ops::Attention& op, DType dtype,
                                const Input& mask) -> OpCase& {
      std::vector<Input> inputs =
          inputs_of(dtype, {.tokens = tokens, .slots = 90, .kv_lengths = {90, 75}});
      inputs.push_back(mask);
      return table.add(op, inputs);
    };
    for (const DType dtype : floating_types) {
      add_masked({}, dtype, tensor(dtype, {2, 4, tokens, 90}).with(normal(2)));
      add_masked({true}, dtype, tensor(boolean, {2, 1, tokens, 90}));
      add_masked({true}, dtype, tensor(boolean, {2, 1, 1, 90})).note("the same for all rows");
      std::vector<double> padding(180, 0);  // After the first sequence, and before the second.
      std::fill_n(padding.begin(), 20, 1);
      std::fill_n(padding.rbegin(), 20, 1);
      add_masked({}, dtype, tensor(boolean, {2, 1, 1, 90}).with(cycle(padding))).note("padding");
      add_masked({}, dtype, tensor(f32, {tokens, 90}).with(cycle({0, -inf, 1, -inf, -inf, 0, 2})));
      add_masked({}, dtype, tensor(boolean, {2, 1, 1, 1}).with(cycle({1, 0}))).note("a blind row");
      add_masked({}, dtype, tensor(dtype, {4, 1, 1}).with(cycle({0, -inf}))).note("blind heads");
    }
    add_masked({}, bf16, tensor(bf16, {2, 1, 1, 90}).with(cycle({-3.38e38, 0, -3.38e38})));
    add_masked({}, bf16, tensor(bf16, {}).with(cycle({-3.38e38}))).note("lowest throughout");
    add_masked({true, 0.3, 20}, f16, tensor(f16, {4, tokens, 90}).transposed());
    add_masked({}, f16, tensor(f16, {90}).laid({.step = 2, .offset = 1}));
    add_masked({true, 0.3, 20}, f16, tensor(boolean, {90}).laid({.step = 2, .offset = 1}));
  }
  for (const Index size : {128, 256}) {
    std::vector<Input> inputs = inputs_of(bf16, {.tokens = 40, .slots = 70, .size = size});
    inputs.push_back(tensor(boolean, {40, 70}));
    table.add(ops::Attention{}, inputs);
    inputs.back() = tensor(boolean, {70});
    table.add(ops::Attention{}, inputs);
  }
}

/// Windows to both sides, soft caps, two masks, repeating masks, and enough work to loop over.
void score_cases(Table& table) {
  for (const DType dtype : floating_types) add_hidden_rows(table, dtype);
  TypeRota rota;
  const auto add_with = [&](const ops::Attention& op, DType dtype, const Problem& p,
                            const std::vector<Input>& masks = {}) {
    std::vector<Input> inputs = inputs_of(dtype, p);
    inputs.insert(inputs.end(), masks.begin(), masks.end());
    table.add(op, inputs).into(by_token());
  };
  for (const Index window : {1, 9, 65, 150}) {
    for (const Problem& p : std::vector<Problem>{
             {.tokens = 330, .slots = 330},
             {.tokens = 40, .slots = 40},
             {.slots = 200},
             {.tokens = 130, .slots = 70, .size = 128},
             {.tokens = 70, .slots = 200, .kv_lengths = {200, 77}, .query_lengths = {70, 5}}}) {
      add_with({.sliding_window = window}, rota.next(), p);
    }
  }
  for (const DType dtype : floating_types) {
    for (const Index tokens : {1, 49, 200}) {
      const Index slots = std::max<Index>(tokens, 49);
      const Problem p{.batch = 6, .heads = 2, .tokens = tokens, .slots = slots, .size = 32};
      const Input bias = tensor(dtype, {2, tokens, slots}).with(normal(2));
      const Input padding = tensor(boolean, {6, 1, 1, slots});
      add_with({.scale = 1, .softcap = 3}, dtype, p);
      add_with({.is_causal = true, .softcap = 50}, dtype, p, {bias});
      add_with({.is_causal = true, .sliding_window = 5}, dtype, p, {{}, {}, tensor(dtype, {2})});
      add_with({}, dtype, p, {bias, {}, tensor(f32, {2}).with(cycle({-inf, 4}))});
      add_with({}, dtype, p, {bias, padding});
      add_with({}, dtype, p, {{}, padding});
      add_with({}, dtype, p, {tensor(boolean, {tokens, slots}), tensor(f32, {6, 1, 1, slots})});
      add_with({}, dtype, p, {tensor(f32, {3, 2, tokens, slots}).constant()});
      add_with({}, dtype, p, {tensor(boolean, {2, 1, 1, slots})});
      add_with({.sliding_window = 20}, dtype, p, {tensor(dtype, {6, 1, tokens, slots})});
    }
  }
  const Problem padded{.batch = 2, .tokens = 136, .slots = 136};
  add_with({}, bf16, padded,
           {tensor(bf16, {136, 136}), tensor(f32, {2, 1, 1, 1}).with(cycle({0, -3.38e38}))});
  add_with({}, bf16, padded, {tensor(bf16, {136, 1}).with(cycle({0, -3.38e38, -inf}))});
  for (const Index size : {40, 72, 128, 160, 256, 512}) {
    const Problem p{.heads = 2, .kv_heads = 1, .tokens = 200, .slots = 264, .size = size};
    add_with({}, size % 32 == 0 ? bf16 : f16, p);
    add_with({true}, f16, p, {tensor(f16, {200, 264})});
  }
  add_with({}, f16,
           {.batch = 700, .heads = 3, .kv_heads = 3, .tokens = 16, .slots = 16, .size = 16},
           {tensor(f16, {7, 3, 16, 16})});
  for (const bool causal : {false, true})
    add_with({causal}, bf16,
             {.batch = 9, .heads = 16, .kv_heads = 4, .tokens = 260, .slots = 260, .size = 8});
}

void prefill_cases(Table& table) {
  for (const Index tokens : {1, 150}) {
    Input& query = add(table, bf16, {.tokens = tokens, .slots = 300}).note("huge scores").inputs[0];
    query = query.with(plant(-1e20, {70})).with(plant(3e9, {130}));
  }
  for (const bool causal : {false, true}) {
    add(table, bf16,
        {.batch = 7,
         .heads = 31,
         .kv_heads = 1,
         .tokens = 260,
         .slots = 260,
         .size = 8,
         .causal = causal})
        .note("more tiles than fit in a few rounds");
  }
  for (const DType dtype : floating_types) {
    for (const Index tokens : {5, 17, 128, 129, 300}) {
      add(table, dtype, {.tokens = tokens, .slots = tokens, .causal = true});
    }
    add(table, dtype, {.batch = 2, .kv_heads = 4, .tokens = 129, .slots = 129, .size = 32});
    add(table, dtype,
        {.heads = 2, .kv_heads = 1, .tokens = 130, .slots = 130, .size = 128, .causal = true});
    for (const bool causal : {false, true}) {
      add(table, dtype, {.tokens = 17, .slots = 200, .causal = causal});
      add(table, dtype, {.tokens = 70, .slots = 20, .causal = causal});
      add(table, dtype,
          {.tokens = 70,
           .slots = 70,
           .kv_lengths = {70, 17, 0},
           .query_lengths = {70, 17, 0},
           .causal = causal});
      add(table, dtype,
          {.tokens = 33, .slots = 256, .kv_lengths = {140, 33, 20}, .causal = causal});
    }
    add(table, dtype,
        {.tokens = 40,
         .slots = 300,
         .kv_lengths = {300, 129, 5, 0},
         .query_lengths = {40, 1, 9, 7},
         .causal = true});
    add(table, dtype,
        {.tokens = 70,
         .slots = 128,
         .kv_lengths = {70, 17},
         .query_lengths = {70, 17},
         .causal = true,
         .nan_padding = false});
    add(table, dtype, {.tokens = 40, .slots = 50, .query_lengths = {40, 11}, .causal = true});
    add_from_qkv(table, dtype,
                 {.batch = 2, .heads = 9, .kv_heads = 3, .tokens = 37, .causal = true});
    add_from_qkv(table, dtype,
                 {.batch = 3, .kv_heads = 4, .tokens = 24, .size = 32, .kv_lengths = {24, 7, 13}});
    table.add(ops::Attention{true, 1}, inputs_of(dtype, {.tokens = 128, .slots = 128}));
    table.add_chained(ops::Attention{true}, inputs_of(dtype, {.tokens = 128, .slots = 128}));
    add_faults(table, dtype, 20);
  }
  for (const Index slots : {64, 65, 96, 150, 161, 192, 255}) {
    for (const Index size : {64, 128}) {
      // With one sequence the launch is short enough to rehearse, and with five it is not.
      const DType dtype = (slots + size / 64) % 2 == 0 ? f16 : bf16;
      add(table, dtype, {.tokens = 70, .slots = slots, .size = size});
      OpCase& padded = add(table, dtype,
                           {.heads = 8,
                            .tokens = 70,
                            .slots = slots,
                            .size = size,
                            .kv_lengths = {slots, slots - 1, 33, 1, 0}});
      padded.inputs.push_back(tensor(boolean, {5, 1, 1, slots}));
    }
  }
  TypeRota rota;
  for (const Index size : {8, 80, 7, 33, 96, 256, 512, 1, 20}) {
    add(table, rota.next(), {.tokens = 35, .slots = 35, .size = size, .causal = true});
  }
  for (const Index size : {4, 12, 72, 132, 512}) {
    add(table, f32, {.tokens = 35, .slots = 70, .size = size, .causal = size % 8 == 0});
  }
  add(table, f32, {.heads = 1, .kv_heads = 1, .tokens = 16, .slots = 9000, .size = 16});
  for (const Problem& p : std::vector<Problem>{
           {.tokens = 40, .slots = 40, .size = 32, .value_size = 5},
           {.tokens = 40, .slots = 40, .size = 64, .value_size = 128},
           {.tokens = 40, .slots = 40, .size = 192, .value_size = 128, .causal = true},
           {.heads = 14, .tokens = 9, .slots = 40, .causal = true},
           {.tokens = 20, .slots = 0},
           {.tokens = 20, .slots = 1}}) {
    add(table, rota.next(), p);
  }
  add(table, bf16, {.heads = 32, .kv_heads = 8, .tokens = 64, .slots = 64, .causal = true});
  add(table, bf16, {.heads = 1, .kv_heads = 1, .tokens = 1100, .slots = 1100, .causal = true});

  const Problem small{
      .tokens = 20, .slots = 24, .size = 32, .kv_lengths = {24, 21}, .nan_padding = false};
  for (const DType dtype : {f32, bf16})
    table.add_layouts(ops::Attention{true}, inputs_of(dtype, small), 4);
}

}  // namespace runner::test
