#include "ops/cases/builder.h"

namespace runner::test {
namespace {

void quantize_cases(Table& table, DType dtype) {
  for (const char* format : {"int8", "int4", "fp8"}) {
    const ops::Quantize by_row{format};
    for (const Sizes& shape :
         std::vector<Sizes>{{2}, {1, 4096}, {300, 64}, {2, 3, 38}, {3, 14336}, {0, 8}, {3, 0}}) {
      table.add(by_row, {tensor(dtype, shape)});
    }
    for (const Index group : {2, 32, 128})
      table.add(ops::Quantize{format, group}, {tensor(dtype, {5, 256})});
    const Input x = tensor(dtype, {6, 32});
    table.add_layouts(by_row, {x}, 0);
    table.add(by_row, {x.with(cycle({0}))}).note("zeros");
    table.add(by_row, {x.with(normal(1, 9))}).note("all positive");
    table.add(by_row, {x.with(normal(1e-6))}).note("tiny");
    table.add(by_row, {x.with(plant(not_a_number, {3})).with(plant(-inf, {40}))})
        .note("not finite");
  }
  for (const Index size : {1, 37}) table.add(ops::Quantize{"int8"}, {tensor(dtype, {4, size})});
}

void dequantize_cases(Table& table, DType dtype) {
  const Op op = ops::Dequantize{};
  for (const DType format : {i8, u8, f8e4m3}) {
    for (const auto& [shape, groups] : std::vector<std::pair<Sizes, Index>>{
             {{1}, 1}, {{33, 128}, 1}, {{33, 128}, 4}, {{2, 3, 21}, 7}, {{0, 8}, 2}, {{4, 0}, 1}}) {
      Sizes scales = shape;
      scales.back() = groups;
      table.add(op, {tensor(format, shape), tensor(dtype, scales)});
      if (format == u8)
        table.add(op, {tensor(u8, shape), tensor(dtype, scales), tensor(u8, scales)});
    }
  }
  table.add_layouts(op, {tensor(u8, {5, 32}), tensor(dtype, {5, 2}), tensor(u8, {5, 2})}, 2);
}

void scaled_cases(Table& table, DType dtype) {
  const auto inputs = [&](Sizes rows, Index in, Index out, bool bias) -> std::vector<Input> {
    Sizes one = rows;
    one.push_back(1);
    rows.push_back(in);
    const double size = 1 / std::sqrt(std::max<Index>(in, 1));
    return {tensor(f8e4m3, rows), tensor(f8e4m3, {out, in}).constant(),
            tensor(f32, one).with(normal(0.2, 1)),
            tensor(f32, {out, 1}).with(normal(size / 4, size)).constant(),
            bias ? tensor(dtype, {out}) : Input{}};
  };
  const Op op = ops::ScaledLinear{dtype};
  for (const Sizes& rows : std::vector<Sizes>{{}, {1}, {7}, {2, 16}, {131}, {0}}) {
    table.add(op, inputs(rows, 256, 144, rows.size() == 1));
    table.add(op, inputs(rows, 37, 11, true));
  }
  table.add(op, inputs({3}, 0, 16, true));
  table.add(op, inputs({4}, 4096, 64, false));
  if (dtype == bf16) table.add(op, inputs({1031}, 16, 8200, true)).note("two batches of sums");
  table.add_layouts(op, inputs({5}, 64, 32, true), 2);
}

/// A kernel may or may not round its input, so these are values that fp8 holds exactly.
void rounded_input_cases(Table& table, DType dtype) {
  const std::vector<double> exact{7, -0.5, 1.25, 3, -2, 0.1875, -6, 1, -1.75, 0.875, -3.5};
  int turn = 0;
  for (const auto& [rows, in, out] : std::vector<std::array<Index, 3>>{
           {2, 256, 64}, {33, 4096, 64}, {64, 400, 48}, {100, 1280, 192}, {1100, 144, 320}}) {
    for (const bool is_gated : {false, true}) {
      CaseBuilder c;
      const bool is_normed = ++turn % 3 != 0;
      auto x = c.input(
          tensor(dtype, {rows, in})
              .with(cycle(is_normed ? std::vector<double>{3, -3, -3, 3, 3, 3, -3} : exact)));
      if (is_normed)
        x = c.add(ops::RmsNorm{}, {x, c.input(tensor(dtype, {in}).with(cycle(exact)).constant())});
      x = c.add(ops::Quantize{"fp8"}, {x}, 2);
      const double size = 0.3 / std::sqrt(in);
      const auto y = c.add(ops::ScaledLinear{dtype},
                           {x, c.input(tensor(f8e4m3, {out, in}).constant()), CaseBuilder::next(x),
                            c.input(tensor(f32, {out, 1}).with(normal(size / 4, size)).constant()),
                            c.input(turn % 4 < 2 ? tensor(dtype, {out}).constant() : Input{})});
      if (is_gated) {
        const auto gate = c.add(ops::Split{{out / 2, out / 2}, -1}, {y}, 2);
        c.add(ops::Mul{}, {c.add(ops::Silu{}, {gate}), CaseBuilder::next(gate)});
      } else {
        c.add(ops::Add{}, {y, c.input(tensor(dtype, {rows, out}))});
      }
      c.finish(table);
    }
  }
}

void weight_only_cases(Table& table, DType dtype) {
  int turn = 0;
  for (const Storage& storage : std::vector<Storage>{{i8},
                                                     {u8},
                                                     {u8, 128, true},
                                                     {u8, 32, true},
                                                     {u8, 64},
                                                     {i8, 64},
                                                     {u8, 96, true},
                                                     {f8e4m3},
                                                     {f8e4m3, 128}}) {
    for (const auto& [rows, in, out] : std::vector<std::array<Index, 3>>{{1, 384, 40},
                                                                         {1, 9984, 17},
                                                                         {2, 1152, 32},
                                                                         {5, 2304, 9},
                                                                         {8, 4608, 150},
                                                                         {19, 384, 24},
                                                                         {60, 384, 8},
                                                                         {13, 1920, 264},
                                                                         {150, 384, 132},
                                                                         {300, 768, 130}}) {
      CaseBuilder c;
      const auto y =
          c.linear(c.input(tensor(dtype, {rows, in})), dtype, in, out, ++turn % 2 == 0, storage);
      if (turn % 3 == 0) c.add(ops::Add{}, {y, c.input(tensor(dtype, {rows, out}))});
      c.finish(table);
    }
  }
  for (const auto& [storage, in] :
       {std::pair(Storage{u8, 32}, 160), std::pair(Storage{i8}, 208), std::pair(Storage{u8}, 32)}) {
    CaseBuilder c;
    c.linear(c.input(tensor(dtype, {9, in})), dtype, in, 24, true, storage);
    c.finish(table).note("a last step that is cut short");
  }
  table
      .add_graph(
          {tensor(dtype, {5, 256}), tensor(f8e4m3, {24, 256}).with(plant(not_a_number, {300})),
           tensor(dtype, {24, 1}).with(normal(0.1))},
          {{ops::Dequantize{}, {1, 2}}, {ops::Linear{}, {0, 3}}})
      .note("a weight that is NaN");
  const std::vector<Input> inputs{tensor(dtype, {3, 128}), tensor(u8, {24, 64}),
                                  tensor(dtype, {24, 2}), tensor(u8, {24, 2})};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    for (const Layout& layout :
         {Layout{.offset = 1}, Layout{.padding = 16}, transposed_layout(2)}) {
      table.add_graph(inputs, {{ops::Dequantize{}, {1, 2, 3}}, {ops::Linear{}, {0, 4}}})
          .inputs[i]
          .layout = layout;
    }
  }
}

}  // namespace

void quantised_cases(Table& table) {
  for (const DType dtype : floating_types) {
    quantize_cases(table, dtype);
    dequantize_cases(table, dtype);
    scaled_cases(table, dtype);
    rounded_input_cases(table, dtype);
    weight_only_cases(table, dtype);
  }
  for (const auto& [rows, storage] :
       {std::pair(3, Storage{u8, 128, true}), std::pair(11, Storage{i8})}) {
    CaseBuilder c;
    const auto x = c.rms_norm(c.input(tensor(bf16, {rows, 1664})), bf16, 1664);
    c.linear(x, bf16, 1664, 4500, true, storage);
    c.finish(table).note("several tiles for each SM");
  }
}

}  // namespace runner::test
