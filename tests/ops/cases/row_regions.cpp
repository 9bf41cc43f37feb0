#include "ops/cases/builder.h"

namespace runner::test {
namespace {

using Id = CaseBuilder::Id;

Id layer_norm(CaseBuilder& b, Id x, DType dtype, Index width) {
  return b.add(ops::LayerNorm{}, {x, b.input(tensor(dtype, {width}).constant()),
                                  b.input(tensor(dtype, {width}).constant())});
}

Id roll(CaseBuilder& b, Id x, Index axis, Index size, Index by) {
  return b.add(ops::Concat{axis}, {b.add(ops::Narrow{axis, by, size - by}, {x}),
                                   b.add(ops::Narrow{axis, 0, by}, {x})});
}

/// A gated residual sum, which is an output too, its norm, and a scale and a shift for each item.
OpCase& add_modulated(Table& table, DType dtype, Index tokens, Index width) {
  CaseBuilder b;
  const auto whole = [&] { return b.input(tensor(dtype, {2, tokens, width})); };
  const auto by_item = [&] { return b.input(tensor(dtype, {2, 1, width})); };
  const Id x = whole();
  const Id sum = b.add(ops::Add{}, {x, b.add(ops::Mul{}, {by_item(), whole()})});
  const Id scale = b.add(ops::Add{}, {by_item(), b.input(number(i64, 1))});
  const Id y =
      b.add(ops::Add{}, {b.add(ops::Mul{}, {b.add(ops::LayerNorm{}, {sum}), scale}), by_item()});
  return b.finish(table, {y, sum});
}

/// Into shifted windows of 3 x 3 pixels, after padding, and back.
void add_windows(Table& table, DType dtype, Index width) {
  CaseBuilder into;
  Id x = layer_norm(into, into.input(tensor(dtype, {2, 5, 8, width})), dtype, width);
  x = into.add(ops::Pad{.pad = {0, 0, 1, 0, 0, 1}, .value = 0.5}, {x});
  x = into.add(ops::Reshape{{2, 2, 3, 3, 3, width}}, {roll(into, roll(into, x, 1, 6, 1), 2, 9, 2)});
  into.add(ops::Reshape{{12, 9, width}}, {into.add(ops::Permute{{0, 1, 3, 2, 4, 5}}, {x})});
  into.finish(table);

  CaseBuilder back;
  x = back.add(ops::Permute{{0, 1, 3, 2, 4, 5}},
               {back.input(tensor(dtype, {2, 2, 3, 3, 3, width}))});
  x = roll(back, back.add(ops::Reshape{{2, 6, 9, width}}, {x}), 2, 9, 7);
  x = back.add(ops::Slice{1, 1, {}, 2}, {x});
  const Id sum = back.add(ops::Reshape{{2, 27, width}},
                          {back.add(ops::Add{}, {x, back.input(tensor(dtype, {3, 9, width}))})});
  back.finish(table, {layer_norm(back, sum, dtype, width), sum});

  CaseBuilder twice;
  const Id first = layer_norm(twice, twice.input(tensor(dtype, {3, 4, width})), dtype, width);
  twice.finish(table, {roll(twice, twice.rms_norm(first, dtype, width), 1, 4, 3), first});
}

void add_rotary(Table& table, DType dtype, Index size, bool interleaved, Index entries) {
  CaseBuilder b;
  const Id heads =
      b.rms_norm(b.input(tensor(dtype, {2, 7, 3, size}).laid({.padding = 16})), dtype, size);
  b.add(ops::RotaryEmbedding{interleaved},
        {b.add(ops::Transpose{1, 2}, {heads}), b.input(tensor(f32, {7, entries})),
         b.input(tensor(f32, {7, entries}))});
  b.finish(table);
}

void add_reductions(Table& table, DType dtype, Index width) {
  const Input x = tensor(dtype, {3, 11, width});
  const std::vector<Index> last{-1};
  // Positive, so that no sum cancels.
  const Input positive = x.with(normal(0.2, 1));
  table.add_graph({positive, positive}, {{ops::Mul{}, {0, 1}}, {ops::Sum{last}, {2}}});
  table.add_graph({positive},
                  {{ops::Mean{last, true}, {0}}, {ops::Sqrt{}, {1}}, {ops::Div{}, {0, 2}}});
  table.add_graph(
      {x.with(plant(not_a_number, {5}))},
      {{ops::Amax{last, true}, {0}}, {ops::Amin{last, true}, {0}}, {ops::Sub{}, {1, 2}}});
  table.add_graph({x, tensor(boolean, {11, width}).with(cycle({1, 0, 1})), number(f32, -inf),
                   tensor(dtype, {3, 11, 1})},
                  {{ops::Where{}, {1, 0, 2}}, {ops::Softmax{-1}, {4}}, {ops::Mul{}, {5, 3}}});
}

}  // namespace

void row_region_cases(Table& table) {
  TypeRota types;
  for (const Index width : {2, 20, 96, 333, 1152, 5120})
    add_modulated(table, types.next(), 9, width);
  add_modulated(table, f16, 0, 96);
  for (const Layout& layout : std::vector<Layout>{
           {.offset = 1}, {.padding = 8}, {.order = {1, 0, 2}}, transposed_layout(3)})
    add_modulated(table, f16, 9, 96).inputs[0].layout = layout;
  add_windows(table, f16, 96);
  add_windows(table, f32, 7);
  add_rotary(table, bf16, 128, false, 64);
  add_rotary(table, f16, 80, false, 80);
  add_rotary(table, f32, 64, true, 32);
  add_rotary(table, f16, 16, true, 16);
  add_reductions(table, f32, 77);
  add_reductions(table, f16, 1536);
}

}  // namespace runner::test
