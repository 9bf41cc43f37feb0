#include "ops/cases/tables.h"
#include "runner/ops/vision.h"

namespace runner::test {
namespace {

Input pixels(DType dtype, const Sizes& shape) {
  return tensor(dtype, shape).laid({.order = {0, 2, 3, 1}});
}

/// The op on odd sizes, on vectors of channels, on no image and on strided ones.
void add_images(Table& table, TypeRota& types, const Op& op) {
  table.add(op, {tensor(types.next(), {2, 3, 11, 14})});
  for (const DType dtype : floating_types) table.add(op, {pixels(dtype, {2, 16, 13, 9})});
  table.add(op, {pixels(types.next(), {1, 5, 10, 12})});
  table.add(op, {tensor(types.next(), {0, 3, 9, 9})});
}

}  // namespace

void pooling_cases(Table& table) {
  TypeRota types;
  const ops::MaxPool2d stem{{3}, {2}, {1}};
  for (const Op& op : std::vector<Op>{
           stem, ops::MaxPool2d{{2}}, ops::MaxPool2d{{3, 2}, {2, 3}, {1, 1}, {1}, true},
           ops::MaxPool2d{{4, 3}, {1, 2}, {2, 0}, {2, 3}, true}, ops::AvgPool2d{{2}},
           ops::AvgPool2d{{3}, {2}, {1}, true}, ops::AvgPool2d{{5, 4}, {3}, {2, 1}, true, false},
           ops::AvgPool2d{.kernel_size = {3}, .padding = {1}, .divisor_override = 2},
           ops::AdaptiveAvgPool2d{{1}}, ops::AdaptiveAvgPool2d{{4, 17}},
           ops::AdaptiveMaxPool2d{{1}}, ops::AdaptiveMaxPool2d{{5, 3}}}) {
    add_images(table, types, op);
  }
  for (const Op& op : std::vector<Op>{stem, ops::AvgPool2d{{3}, {2}, {1}},
                                      ops::AdaptiveAvgPool2d{{2}}, ops::AdaptiveMaxPool2d{{2}}}) {
    table.add(op, {tensor(types.next(), {1, 1, 1, 1})});
    table.add(op, {tensor(types.next(), {8, 5, 6}).laid({.order = {1, 2, 0}})});
    table
        .add(op, {pixels(f16, {1, 8, 5, 6}).with(plant(not_a_number, {7})).with(plant(-inf, {30}))})
        .note("NaN and -inf");
    table.add_layouts(op, {pixels(f16, {2, 8, 5, 6})}, 4);
  }
  table.add(stem, {pixels(f16, {1, 8, 5, 6}).with(normal(1, -10))}).note("all negative");
  table.add(ops::AdaptiveAvgPool2d{{1}}, {tensor(f32, {1, 2, 150, 130}).with(normal(1, 3))});
  table.add(ops::AdaptiveAvgPool2d{{1}}, {pixels(f16, {2, 72, 40, 41}).with(normal(1, 3))});
  table.add(ops::AdaptiveAvgPool2d{{0, 2}}, {tensor(f32, {1, 2, 5, 3})});
  table.add_chained(stem, {pixels(bf16, {2, 8, 9, 9})});
}

void resizing_cases(Table& table) {
  TypeRota types;
  for (const std::string mode : {"nearest", "nearest-exact", "bilinear", "bicubic"}) {
    for (const bool corners : {false, true}) {
      if (corners && mode.starts_with("nearest")) continue;
      add_images(table, types, ops::Interpolate{Dims{23, 6}, {}, mode, corners});
      if (corners) {
        table.add(ops::Interpolate{Dims{90, 92}, {}, mode, corners},
                  {tensor(types.next(), {1, 64, 5, 7}).laid({.order = {0, 2, 3, 1}})});
      }
      for (const double factor : {2., 0.5, 1.7, 1.05, 1. / 3}) {
        table.add(ops::Interpolate{{}, factor, mode, corners},
                  {pixels(types.next(), {1, 8, 9, 10})});
      }
      table.add(ops::Interpolate{Dims{62, 7}, 0.7, mode, corners}, {tensor(f32, {1, 2, 90, 10})});
      table.add(ops::Interpolate{Dims{1}, {}, mode, corners}, {tensor(types.next(), {1, 2, 4, 5})});
      table.add(ops::Interpolate{Dims{3}, {}, mode, corners}, {tensor(types.next(), {1, 1, 1, 1})});
      table.add(ops::Interpolate{Dims{4, 7}, {}, mode, corners}, {tensor(f32, {1, 2, 4, 5})});
    }
  }
  table.add(ops::Interpolate{Dims{300}, {}, "linear"}, {tensor(f32, {2, 3, 701})});
  table.add(ops::Interpolate{{}, 3}, {tensor(f16, {2, 8, 5}).transposed()});
  table.add_layouts(ops::Interpolate{{}, 2, "bilinear"}, {pixels(f16, {2, 8, 3, 4})}, 4);

  for (const std::string mode : {"constant", "reflect", "replicate", "circular"}) {
    add_images(table, types, ops::Pad{{2, 0, 1, 8}, mode});
    table.add(ops::Pad{{3, 1}, mode}, {tensor(i64, {2, 3, 4})});
    table.add(ops::Pad{{1, 1, 0, 2, 1, 0}, mode}, {tensor(u8, {2, 2, 3, 4})});
    if (mode != "circular") table.add(ops::Pad{{-1, 2, 2, -2}, mode}, {tensor(f32, {1, 2, 5, 6})});
    if (mode != "reflect") table.add(ops::Pad{{1, 1}, mode}, {tensor(f16, {1, 1, 1})});
  }
  for (const DType dtype : all_types)
    table.add(ops::Pad{.pad = {1, 2}, .value = 1}, {tensor(dtype, {3, 5})});
  table.add(ops::Pad{.pad = {0, 0, 1, 2}, .value = -inf}, {tensor(bf16, {3, 16})});
  table.add(ops::Pad{.pad = {1, 2}, .value = 0.3}, {tensor(f16, {3, 0})});
  table.add(ops::Pad{.pad = {-2, -3}}, {tensor(f32, {5})});
  table.add_layouts(ops::Pad{.pad = {-4, 8, 1, 0}, .value = 2}, {tensor(f16, {3, 5, 36})}, 3);
  table.add(ops::Pad{}, {tensor(f32, {})});
  table.add_layouts(ops::Pad{{1, 1, 1, 1}, "reflect"}, {pixels(f16, {2, 8, 3, 4})}, 4);
  for (const Index channels : {1, 5, 6, 12, 64})
    table.add(ops::Concat{1}, {pixels(f16, {2, 8, 13, 14}), pixels(f16, {2, channels, 13, 14})});
  table.add(ops::Concat{1}, std::vector(35, pixels(bf16, {2, 8, 3, 4})));
  table.add(ops::Concat{1}, {pixels(f16, {2, 8, 3, 4}), tensor(f16, {2, 8, 3, 4})});
  table
      .add_graph({pixels(f16, {2, 12, 5, 7})}, {{ops::Reshape{{2, 2, 6, 5, 7}}, {0}},
                                                {ops::Transpose{1, 2}, {1}},
                                                {ops::Reshape{{2, 12, 5, 7}}, {2}},
                                                {ops::Neg{}, {3}}})
      .note("a shuffle of channels");
  table.add(ops::Add{}, {tensor(f16, {2, 64, 48, 48}), pixels(f16, {2, 64, 48, 48})});
}

void channel_norm_cases(Table& table) {
  const auto add = [&](const Input& x, DType terms, Index groups, bool affine = true) {
    const Input term = tensor(terms, {x.shape[1]});
    const Input optional = affine ? term : Input{};
    table.add(ops::BatchNorm{}, {x, term, term.with(normal(0.2, 1)), optional, optional});
    table.add(ops::GroupNorm{groups}, {x, optional, optional});
  };
  for (const DType dtype : floating_types) {
    add(tensor(dtype, {2, 6, 5, 7}), dtype, 3);
    add(tensor(dtype, {2, 6, 4, 8}), f32, 2, false);
    add(pixels(dtype, {3, 32, 5, 3}), f32, 2);
    add(pixels(dtype, {2, 20, 3, 3}), dtype, 4);
  }
  add(tensor(f32, {5, 8}), f32, 1);
  add(tensor(f16, {2, 4, 9}), f16, 4);
  add(tensor(f32, {1, 4, 2, 3, 5}), f32, 2);
  add(tensor(f32, {1, 1, 1, 1}), f32, 1);
  add(tensor(f16, {0, 4, 3, 3}), f16, 2);
  add(tensor(f16, {2, 4, 0, 3}), f16, 2);
  add(tensor(f32, {1, 6, 41, 43}).with(normal(1, 10)), f32, 2);
  add(pixels(f16, {1, 16, 50, 47}), f16, 2);
  const Input x = pixels(f16, {2, 16, 3, 4});
  const Input term = tensor(f16, {16});
  const std::vector<Input> five{x, term, term.with(normal(0.2, 1)), term, term};
  table.add_layouts(ops::BatchNorm{0.1}, five, 4);
  table.add_layouts(ops::GroupNorm{2, 0.1}, {x, term, term}, 4);
  table.add_chained(ops::BatchNorm{}, five);
  table.add_chained(ops::GroupNorm{2}, {x, Input{}, term});

  // Groups that straddle vectors, a short last span, one channel to a group, and one group.
  TypeRota types;
  for (const auto& [channels, groups] :
       std::vector<std::pair<Index, Index>>{{200, 20}, {72, 72}, {96, 32}, {240, 4}, {136, 1}}) {
    const Input terms = tensor(f32, {channels});
    table.add(ops::GroupNorm{groups}, {pixels(types.next(), {2, channels, 13, 9}), terms, terms});
  }
  table.add(ops::GroupNorm{1}, {pixels(f16, {1, 2056, 2, 2})});
  table.add(ops::GroupNorm{8}, {tensor(bf16, {2, 8, 3000}).transposed()});
  table.add(ops::GroupNorm{2}, {pixels(f32, {1, 8, 41, 43}).with(normal(1, 10))});
  table.add(ops::GroupNorm{4}, {pixels(f16, {2, 8, 20, 20}).with(plant(not_a_number, {900}))})
      .note("NaN");
  for (const Op& activation :
       std::vector<Op>{ops::Relu{}, ops::Silu{}, ops::Gelu{}, ops::Gelu{"tanh"}}) {
    for (const Input& image : {x, x.laid({}), pixels(f16, {1, 16, 50, 47})})
      table.add_graph({image, term, term}, {{ops::GroupNorm{4}, {0, 1, 2}}, {activation, {3}}});
  }
}

}  // namespace runner::test
