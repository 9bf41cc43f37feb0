// The runs of ops in a transformer's layer that the passes fuse.
#include "ops/cases/builder.h"
#include "runner/ops/serving.h"

namespace runner::test {
namespace {

using Id = CaseBuilder::Id;

const std::array<Storage, 3> storages{{{}, {i8}, {u8, 64, true}}};

void residual_norm_cases(Table& table, DType dtype) {
  int turn = 0;
  for (const Op& norm : std::vector<Op>{ops::RmsNorm{}, ops::LayerNorm{}}) {
    for (const Sizes& shape : std::vector<Sizes>{
             {1, 768}, {2, 150, 256}, {3, 37}, {2, 8192}, {1, 20000}, {0, 8}, {4, 8}}) {
      for (const bool keeps_sum : {false, true}) {
        CaseBuilder c;
        const Sizes other(shape.begin() + ++turn % 3 / 2, shape.end());
        const Id sum =
            c.add(ops::Add{}, {c.input(tensor(dtype, other).laid({.padding = turn % 2 * 16})),
                               c.input(tensor(dtype, shape))});
        const Id y = c.add(norm, {sum, c.input(tensor(dtype, {shape.back()}).constant(keeps_sum))});
        c.finish(table, keeps_sum ? std::vector{y, sum} : std::vector{y});
      }
    }
  }
}

void gated_cases(Table& table, DType dtype) {
  int turn = 0;
  for (const Storage& storage : storages) {
    for (const auto& [rows, in, inner] : std::vector<std::array<Index, 3>>{
             {1, 2304, 24}, {3, 128, 21}, {8, 576, 64}, {27, 192, 96}, {140, 128, 136}}) {
      CaseBuilder c;
      Id x = c.input(tensor(dtype, {1, rows, in}).with(normal(++turn % 2 == 0 ? 30 : 1)));
      if (turn % 2 == 0) x = c.rms_norm(x, dtype, in);
      const Id first = c.add(ops::Split{{inner, inner}, -1},
                             {c.linear(x, dtype, in, 2 * inner, turn % 3 == 0, storage)}, 2);
      const Id second = CaseBuilder::next(first);
      const bool swapped = turn % 4 == 0;
      c.add(ops::Mul{}, {c.add(ops::Silu{}, {swapped ? second : first}), swapped ? first : second});
      c.finish(table);
    }
  }
  for (const Index rows : {27, 140}) {
    CaseBuilder c;
    const Id x = c.input(tensor(dtype, {rows, 128}));
    const Id weight = c.input(tensor(dtype, {272, 128}).with(normal(0.1)).transposed().constant());
    const Id gate = c.add(ops::Split{{136, 136}, -1}, {c.add(ops::Linear{}, {x, weight})}, 2);
    c.add(ops::Mul{}, {c.add(ops::Gelu{}, {gate}), CaseBuilder::next(gate)});
    c.finish(table);
  }
}

void sibling_cases(Table& table, DType dtype) {
  for (const Index rows : {1, 12}) {
    CaseBuilder gated;
    Id x = gated.rms_norm(gated.input(tensor(dtype, {rows, 64})), dtype, 64);
    const Id gate = gated.add(ops::Gelu{}, {gated.linear(x, dtype, 64, 40, true)});
    gated.add(ops::Mul{}, {gated.linear(x, dtype, 64, 40, false), gate});
    gated.finish(table);

    CaseBuilder mixed;
    x = mixed.input(tensor(dtype, {rows, 128}));
    mixed.finish(table, {mixed.linear(x, dtype, 128, 16, false, storages[2]),
                         mixed.linear(x, dtype, 128, 8, true, storages[1]),
                         mixed.linear(x, dtype, 128, 24, true, storages[2])});

    CaseBuilder three;
    x = three.input(tensor(dtype, {rows, 48}));
    three.finish(table, {three.linear(x, dtype, 48, 16, false), three.linear(x, dtype, 48, 5, true),
                         three.linear(x, dtype, 48, 24, true)});
  }
}

void matmul_epilogue_cases(Table& table, DType dtype) {
  for (const auto& [left, right] :
       std::vector<std::pair<Sizes, Sizes>>{{{2, 9, 32}, {32, 24}},
                                            {{32}, {32, 24}},
                                            {{3, 5, 32}, {3, 32, 24}},
                                            {{2, 1, 5, 32}, {3, 32, 24}}}) {
    for (const bool residual : {false, true}) {
      CaseBuilder c;
      Id y = c.add(ops::Matmul{},
                   {c.input(tensor(dtype, left)), c.input(tensor(dtype, right).with(normal(0.2)))});
      y = c.add(ops::Add{}, {c.input(tensor(dtype, {24})), y});
      Sizes shape = left;
      shape.back() = 24;
      if (left.size() == 4) shape[1] = 3;
      residual ? c.add(ops::Add{}, {y, c.input(tensor(dtype, shape))}) : c.add(ops::Relu{}, {y});
      c.finish(table);
    }
  }
}

struct Qkv {
  DType dtype = bf16;
  Index batch = 1;
  Index tokens = 1;
  Index size = 64;
  Storage storage{};
  bool normed = false;
  bool siblings = false;  ///< Three linears, as Hugging Face has them.
  bool paged = false;
  ops::Rope rope{};
  Layout cache_layout{};
  std::optional<Index> bad_slot{};  ///< The last token's.
  std::optional<DType> tables{};    ///< Their type, if rope has tables in place of positions.
  /// Whether each head's rms_norm comes before the transpose, if there is one.
  std::optional<bool> norms_first{};
  /// fp8 must be exact, so the heads are then just their biases, in quarter turns.
  bool fp8_caches = false;

  OpCase& add_to(Table& table) const {
    constexpr Index in = 128;
    const std::array<Index, 3> heads{4, 2, 2};
    const Index slots = 2 * (tokens + 2);
    CaseBuilder c;
    const Sizes cache = paged ? Sizes{slots / 2, 2, 2, size} : Sizes{batch, 2, slots, size};
    const Id keys = c.input(tensor(fp8_caches ? f8e4m3 : dtype, cache).laid(cache_layout).state());
    const Id values =
        c.input(tensor(fp8_caches ? f8e4m3 : dtype, cache).laid(cache_layout).state());
    std::vector<double> places(batch * tokens);
    for (Index i = 0; i < batch * tokens; ++i)
      places[i] = i == 1 ? -1 : static_cast<double>(2 + (i + i / tokens) % (tokens + 1));
    const Sizes each = paged ? Sizes{tokens} : Sizes{batch, tokens};
    if (bad_slot) places.back() = static_cast<double>(*bad_slot);
    const Id where = c.input(tensor(bad_slot > INT32_MAX ? i64 : i32, each).with(cycle(places)));
    const Id positions = c.input(siblings ? Input{} : tensor(i64, each).with(between(0, 100000)));

    Id x = c.input(tensor(dtype, {batch, tokens, in}).with(normal(fp8_caches ? 0 : 1)));
    if (normed) x = c.rms_norm(x, dtype, in);
    const auto by_head = [&](Index count, bool is_normed) {
      const Id y = c.linear(x, dtype, in, count * size, !normed, storage);
      Id split = c.add(ops::Reshape{{batch, tokens, count, size}}, {y});
      if (is_normed && norms_first == true) split = c.rms_norm(split, dtype, size);
      split = c.add(ops::Transpose{1, 2}, {split});
      return is_normed && norms_first == false ? c.rms_norm(split, dtype, size) : split;
    };
    const Input turns = tables ? tensor(*tables, {batch, 1, tokens, size / 2}) : Input{};
    const Id cos = c.input(fp8_caches ? turns.with(cycle({1, 0, 0})) : turns);
    const Id sin = c.input(fp8_caches ? turns.with(cycle({0, 1, -1})) : turns);
    std::array<Id, 3> qkv;
    if (!siblings)
      qkv[0] = c.add(ops::Split{{heads[0], heads[1], heads[2]}, 1}, {by_head(8, false)}, 3);
    for (std::size_t i = 0; i < 3; ++i)
      qkv[i] = siblings ? by_head(heads[i], i < 2) : CaseBuilder::next(qkv[0], i);
    for (std::size_t i = 0; i < 3; ++i) {
      if (i < 2 && !tables) qkv[i] = c.add(rope, {qkv[i], positions});
      if (i < 2 && tables)
        qkv[i] = c.add(ops::RotaryEmbedding{.interleaved = rope.interleaved}, {qkv[i], cos, sin});
      if (!paged) continue;
      qkv[i] =
          c.add(ops::Reshape{{tokens, heads[i], size}}, {c.add(ops::Transpose{1, 2}, {qkv[i]})});
    }
    const Id written = c.add(paged ? Op(ops::PagedKvWrite{}) : ops::KvCacheWrite{},
                             {keys, values, qkv[1], qkv[2], where}, 2);
    if (bad_slot) return c.finish(table).faults_on(*bad_slot);
    return c.finish(table, {written, CaseBuilder::next(written), qkv[0]});
  }
};

}  // namespace

void layer_cases(Table& table) {
  for (const DType dtype : floating_types) {
    residual_norm_cases(table, dtype);
    gated_cases(table, dtype);
    sibling_cases(table, dtype);
    matmul_epilogue_cases(table, dtype);
  }
}

void qkv_cases(Table& table) {
  int turn = 0;
  for (const DType dtype : floating_types) {
    for (const auto& [batch, tokens] :
         std::vector<std::array<Index, 2>>{{1, 1}, {2, 3}, {21, 1}, {1, 150}, {2, 0}}) {
      for (const Storage& storage : storages) {
        Qkv{dtype, batch, tokens, turn % 5 == 0 ? 128 : 64, storage, turn % 2 == 0}.add_to(table);
        ++turn;
      }
      Qkv{.dtype = dtype, .batch = batch, .tokens = tokens, .siblings = true}.add_to(table);
      Qkv{.dtype = dtype, .batch = batch, .tokens = tokens, .size = 6}.add_to(table);
      Qkv{.dtype = dtype, .batch = batch, .tokens = tokens, .rope = {.interleaved = true}}.add_to(
          table);
      Qkv{.dtype = dtype,
          .batch = batch,
          .tokens = tokens,
          .storage = {u8, 128, true},
          .normed = true,
          .rope = {.interleaved = true}}
          .add_to(table);
      Qkv exported{.dtype = dtype,
                   .batch = batch,
                   .tokens = tokens,
                   .siblings = true,
                   .paged = batch == 1,
                   .tables = f32};
      for (const Storage& storage : storages) {
        exported.storage = storage;
        exported.rope.interleaved = ++turn % 4 == 0;
        exported.tables = turn % 2 == 0 ? f32 : dtype;
        exported.add_to(table);
      }
      for (const Index size : {128, 16, 24}) {
        exported.storage = {};
        exported.size = size;
        exported.rope.interleaved = size == 16;
        exported.norms_first = ++turn % 2 == 0;
        exported.add_to(table);
      }
      for (const Layout& layout :
           {Layout{.order = {0, 2, 1, 3}}, Layout{.offset = 1}, Layout{.step = 2}})
        Qkv{.dtype = dtype, .batch = batch, .tokens = tokens, .size = 32, .cache_layout = layout}
            .add_to(table);
    }
    for (const Index tokens : {1, 5, 40, 300}) {
      Qkv{.dtype = dtype, .tokens = tokens, .normed = true, .paged = true}.add_to(table);
      for (const Storage& storage : {storages[0], storages[2]})
        Qkv{.dtype = dtype,
            .tokens = tokens,
            .storage = storage,
            .paged = true,
            .tables = f32,
            .fp8_caches = true}
            .add_to(table);
    }
    for (const bool paged : {false, true}) {
      for (const Index tokens : {1, 9, 150}) {
        for (const Index slot : {2 * (tokens + 2), Index{-2}, (Index{1} << 32) + 3})
          Qkv{.dtype = dtype, .tokens = tokens, .paged = paged, .bad_slot = slot}.add_to(table);
      }
    }
  }
}

}  // namespace runner::test
