#include "ops/cases/builder.h"

namespace runner::test {
namespace {

void quantised_expert_cases(Table& table, DType dtype) {
  const Input scales = tensor(dtype, {4, 6, 3}).with(normal(0.01));
  std::vector<Input> inputs{tensor(dtype, {5, 24}), tensor(i8, {4, 6, 24}),
                            tensor(i64, {5, 2}).with(between(0, 4)), tensor(dtype, {4, 6}), scales};
  table.add(ops::ExpertLinear{}, inputs);
  inputs[1] = tensor(f8e4m3, {4, 6, 24});
  table.add(ops::ExpertLinear{}, inputs);
  inputs[1] = tensor(u8, {4, 6, 12});
  for (const bool fp4 : {false, true}) table.add(ops::ExpertLinear{fp4}, inputs);
  inputs.push_back(tensor(u8, {4, 6, 3}));
  inputs.push_back(tensor(i32, {4, 24}).with(between(0, 24)));
  table.add_layouts(ops::ExpertLinear{}, inputs, 1);
  table.add(ops::ExpertLinear{}, inputs).faults_on(24).inputs[6] =
      tensor(i32, {4, 24}).with(between(24, 25));
}

using Id = CaseBuilder::Id;

/// The two layers of gated experts, or one of them alone.
struct Mixture {
  DType dtype = bf16;
  Index tokens = 1;
  Index chosen = 2;
  Index experts = 5;
  Storage storage{};
  bool fp4 = false;
  bool biased = false;
  bool permuted = false;
  Index width = 192;

  Id layer(CaseBuilder& c, Id x, Id ids, Index in, Index out) const {
    const bool is_plain = storage.values == f32;
    const double step = 1 / std::sqrt(in) /
                        (storage.values == i8   ? 74
                         : storage.values == u8 ? 5
                                                : 1);
    const Sizes groups{experts, out, storage.group == 0 ? 1 : in / storage.group};
    const Input weight =
        is_plain ? tensor(dtype, {experts, out, in}).with(normal(step))
                 : tensor(storage.values, {experts, out, storage.values == u8 ? in / 2 : in});
    const auto constant = [&](bool is_given, const Input& input) {
      return c.input(is_given ? input.constant() : Input{});
    };
    return c.add(ops::ExpertLinear{fp4},
                 {x, constant(true, weight), ids, constant(biased, tensor(dtype, {experts, out})),
                  constant(!is_plain, tensor(dtype, groups).with(normal(step / 4, step))),
                  constant(storage.zero_points, tensor(u8, groups)),
                  constant(permuted, tensor(i32, {experts, in}).with(between(0, in)))});
  }

  /// With a `bad` id, the case must fault.
  void add_to(Table& table, std::optional<Index> bad = {}) const {
    constexpr Index in = 384;
    Input chosen_ids = tensor(dtype == f16 ? i32 : i64, {tokens, chosen}).with(between(0, experts));
    if (bad) chosen_ids = chosen_ids.with(plant(static_cast<double>(*bad), {1}));
    CaseBuilder first;
    const Id halves = first.add(ops::Split{{width, width}, -1},
                                {layer(first, first.input(tensor(dtype, {tokens, in})),
                                       first.input(chosen_ids), in, 2 * width)},
                                2);
    first.add(ops::Mul{}, {first.add(ops::Silu{}, {halves}), CaseBuilder::next(halves)});
    if (!bad) first.finish(table);

    CaseBuilder second;
    Id y = layer(second, second.input(tensor(dtype, {tokens, chosen, in})),
                 second.input(chosen_ids), in, width);
    if (bad) return void(second.finish(table).faults_on(*bad));
    const DType summed = biased ? f32 : dtype;
    if (biased) y = second.add(ops::Cast{f32}, {y});
    y = second.add(ops::Mul{}, {y, second.input(tensor(summed, {tokens, chosen, 1}))});
    y = second.add(ops::Sum{Sizes{1}}, {y});
    if (biased) y = second.add(ops::Cast{dtype}, {y});
    if (!permuted) {
      second.add(ops::Add{}, {second.input(tensor(dtype, {1, tokens, width})),
                              second.add(ops::Reshape{{1, tokens, width}}, {y})});
    }
    second.finish(table);
  }
};

void mixture_cases(Table& table, DType dtype) {
  int turn = 0;
  for (const auto& [storage, fp4] : std::vector<std::pair<Storage, bool>>{{{}, false},
                                                                          {{i8}, false},
                                                                          {{f8e4m3, 128}, false},
                                                                          {{u8, 64, true}, false},
                                                                          {{u8, 32}, true}}) {
    for (const auto& [tokens, chosen, experts] :
         std::vector<std::array<Index, 3>>{{1, 8, 9}, {3, 3, 40}, {21, 2, 3}, {70, 4, 2}}) {
      ++turn;
      Mixture{dtype,
              tokens,
              chosen,
              experts,
              storage,
              fp4,
              turn % 3 == 0,
              storage.zero_points && turn % 2 == 0,
              turn % 5 == 0 ? 21 : 72}
          .add_to(table);
    }
  }
  Mixture{.dtype = dtype, .chosen = 10, .experts = 12, .width = 136}.add_to(table);
  Mixture{.dtype = dtype, .tokens = 1100, .chosen = 8, .experts = 70, .width = 4}.add_to(table);
  for (const Index tokens : {1, 40}) Mixture{.dtype = dtype, .tokens = tokens}.add_to(table, 5);
}

/// Routers, before one small layer of their experts.
void routing_cases(Table& table, DType dtype) {
  for (const auto& [tokens, experts, chosen] :
       std::vector<std::array<Index, 3>>{{1, 128, 8}, {9, 5, 5}, {6, 384, 32}, {3, 1000, 2}}) {
    for (const int style : {0, 1, 2}) {
      CaseBuilder c;
      Id scores = c.input(tensor(dtype, {tokens, experts}));
      if (style < 2) scores = c.add(ops::Softmax{}, {c.add(ops::Cast{f32}, {scores})});
      Id shares = c.add(ops::Topk{chosen}, {scores}, 2);
      const Id ids = CaseBuilder::next(shares);
      if (style == 1)
        shares = c.add(ops::Div{}, {shares, c.add(ops::Sum{Sizes{-1}, true}, {shares})});
      shares = style == 2 ? c.add(ops::Softmax{}, {shares}) : c.add(ops::Cast{dtype}, {shares});
      const Id y = Mixture{.dtype = dtype, .experts = experts}.layer(
          c, c.input(tensor(dtype, {tokens, 16})), ids, 16, 8);
      c.finish(table, {shares, ids, y});
    }
  }
}

/// The same from the hidden states on. The bias keeps the scores so far apart that no rounding
/// changes their order.
void router_cases(Table& table, DType dtype) {
  int turn = 0;
  for (const auto& [tokens, experts, in] : std::vector<std::array<Index, 3>>{
           {1, 128, 2048}, {8, 5, 72}, {3, 200, 2304}, {2, 33, 64}, {9, 16, 64}}) {
    std::vector<double> bias(experts, -4);
    for (const int place : {0, 1, 2}) bias[(experts - 1) * (2 - place) / 2] = place;
    CaseBuilder c;
    Id x = c.input(tensor(dtype, {1, tokens, in}).with(normal(++turn == 2 ? 1 : 20)));
    if (turn != 2) x = c.rms_norm(x, dtype, in);
    x = c.add(ops::Reshape{{tokens, in}}, {x});
    const Id scores = c.add(
        ops::Linear{},
        {x, c.input(tensor(dtype, {experts, in}).with(normal(0.1 / std::sqrt(in))).constant()),
         c.input(tensor(dtype, {experts}).with(cycle(bias)).constant())});
    const Id largest = c.add(ops::Topk{3}, {scores}, 2);
    const Id shares = c.add(ops::Softmax{}, {largest});
    const Id ids = CaseBuilder::next(largest);
    c.finish(table,
             {shares, ids, Mixture{.dtype = dtype, .experts = experts}.layer(c, x, ids, in, 4)});
  }
}

}  // namespace

void expert_cases(Table& table) {
  for (const DType dtype : floating_types) {
    quantised_expert_cases(table, dtype);
    routing_cases(table, dtype);
    router_cases(table, dtype);
    if (dtype != f32) mixture_cases(table, dtype);
    for (const auto& [tokens, chosen, experts, in, out] : std::vector<std::array<Index, 5>>{
             {1, 2, 8, 64, 48}, {70, 3, 4, 136, 40}, {5, 1, 9, 7, 3}, {0, 2, 4, 8, 8}}) {
      const Input weight = tensor(dtype, {experts, out, in}).with(normal(0.1));
      const Input ids =
          tensor(dtype == f16 ? i32 : i64, {tokens, chosen}).with(between(0, experts));
      table.add(ops::ExpertLinear{}, {tensor(dtype, {tokens, in}), weight.constant(), ids});
      table.add(ops::ExpertLinear{}, {tensor(dtype, {tokens, chosen, in}), weight.transposed(), ids,
                                      tensor(dtype, {experts, out})});
    }
    const std::vector<Input> inputs{tensor(dtype, {3, 16}), tensor(dtype, {4, 8, 16}),
                                    tensor(i64, {3, 2}).with(between(0, 4)), tensor(dtype, {4, 8})};
    table.add_layouts(ops::ExpertLinear{}, inputs, 1);
    for (const Index id : {-1, 4}) {
      table.add(ops::ExpertLinear{}, inputs).faults_on(id).inputs[2] =
          inputs[2].with(plant(static_cast<double>(id), {3}));
    }
  }
}

}  // namespace runner::test
