#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/cases/tables.h"
#include "runner/ops/vision.h"

namespace runner::test {
namespace {

Layout channels_last() { return {.order = {0, 2, 3, 1}}; }

/// Scaled so that the result, the bias and a residual are all of one size.
std::vector<Input> conv_inputs(DType dtype, const Sizes& image, const Sizes& weight, Index biases,
                               bool constant = true) {
  const Index depth = std::max<Index>(count({weight.begin() + 1, weight.end()}), 1);
  return {tensor(dtype, image)
              .laid(image.size() == 4 && weight.size() == 4 ? channels_last() : Layout{}),
          tensor(dtype, weight).with(normal(1 / std::sqrt(depth))).constant(constant),
          biases > 0 ? tensor(dtype, {biases}).constant(constant) : Input{}};
}

struct Epilogue {
  Sizes residual{};  ///< Its shape, if there is one.
  Op activation{};
  bool norm = false;
  std::array<double, 2> bounds{0, 6};  ///< A clamp's.
};

OpCase& add_block(Table& table, const Op& conv, std::vector<Input> inputs, Index channels,
                  const Epilogue& epilogue) {
  const DType dtype = inputs[0].dtype;
  inputs.push_back(epilogue.residual.empty() ? Input{} : tensor(dtype, epilogue.residual));
  if (epilogue.residual.size() == 4) inputs.back().layout = channels_last();
  const bool clamps = epilogue.activation.name == ops::Clamp::name;
  for (const double bound : epilogue.bounds) {
    inputs.push_back(clamps && std::isfinite(bound) ? number(f32, bound) : Input{});
  }
  const Input term = epilogue.norm ? tensor(f32, {channels}).constant() : Input{};
  inputs.insert(inputs.end(), {term, term.with(normal(0.2, 1)), term, term});

  std::vector<Step> steps{{conv, {0, 1, 2}}};
  const auto last = [&] { return inputs.size() + steps.size() - 1; };
  if (epilogue.norm) steps.push_back({ops::BatchNorm{1e-3}, {last(), 6, 7, 8, 9}});
  if (!epilogue.residual.empty()) steps.push_back({ops::Add{}, {3, last()}});
  if (!epilogue.activation.name.empty()) steps.push_back({epilogue.activation, {last()}});
  if (clamps) steps.back().operands.insert(steps.back().operands.end(), {4, 5});
  return table.add_graph(std::move(inputs), std::move(steps));
}

/// What the tensor-core kernels take: tails of every tile, and depths that end within a step.
void tensor_core_cases(Table& table) {
  const ops::Conv2d same{.padding = {1}};
  table.add(same, conv_inputs(f16, {2, 64, 9, 11}, {72, 64, 3, 3}, 72));
  table.add(same, conv_inputs(bf16, {1, 24, 7, 5}, {40, 24, 3, 3}, 0, false));
  table.add(ops::Conv2d{}, conv_inputs(f16, {3, 8, 13, 7}, {136, 8, 1, 1}, 136));
  table.add(ops::Conv2d{{2}}, conv_inputs(bf16, {1, 576, 7, 7}, {64, 576, 1, 1}, 64));
  table.add(ops::Conv2d{{2, 1}, {3, 0}, {2, 3}},
            conv_inputs(f16, {2, 64, 12, 13}, {16, 64, 3, 2}, 16));
  table.add(same, conv_inputs(f16, {1, 128, 1, 1}, {8, 128, 3, 3}, 8));
  table.add(ops::Conv1d{{2}, {2}}, conv_inputs(f16, {2, 64, 75}, {24, 64, 5}, 24));
  table.add_chained(same, conv_inputs(f16, {1, 64, 6, 6}, {64, 64, 3, 3}, 64));

  // Large enough for the TMA.
  table.add(same, conv_inputs(f16, {3, 72, 17, 19}, {24, 72, 3, 3}, 24));
  table.add(ops::Conv2d{{2, 3}, {3, 0}, {2, 1}},
            conv_inputs(bf16, {2, 64, 25, 22}, {136, 64, 3, 2}, 0));
  table.add(ops::Conv1d{{4}, {1}}, conv_inputs(f16, {2, 40, 900}, {8, 40, 3}, 8));
  table.add(same, conv_inputs(f16, {1, 512, 12, 12}, {96, 512, 3, 3}, 96)).note("split along K");
  table.add(same, conv_inputs(bf16, {2, 64, 25, 22}, {21, 64, 3, 3}, 21));
  table.add(ops::Conv1d{{5}, {3}}, conv_inputs(f16, {2, 1, 1500}, {72, 1, 10}, 72));
  table.add(ops::Conv1d{{1}, {0}, {2}}, conv_inputs(bf16, {1, 3, 140}, {8, 3, 5}, 0));

  const ops::Conv2d stem{{2}, {3}};
  table.add(stem, conv_inputs(f16, {2, 3, 37, 45}, {64, 3, 7, 7}, 64));
  table.add(stem, conv_inputs(bf16, {1, 3, 20, 9}, {72, 3, 7, 7}, 0, false)).inputs[0].layout = {};
  table.add(same, conv_inputs(f16, {3, 1, 9, 33}, {8, 1, 3, 3}, 8));
  table.add(ops::Conv2d{{1, 3}, {0, 2}, {2, 1}},
            conv_inputs(f16, {1, 4, 14, 50}, {32, 4, 2, 4}, 32));
}

}  // namespace

/// Every chunk of taps and every stride, with rows that end within a thread's pixels.
void depthwise_cases(Table& table) {
  TypeRota types;
  const auto add = [&](ops::Conv2d op, const Sizes& image, Index height, Index width) -> OpCase& {
    op.groups = image[1];
    const bool even = table.cases.size() % 2 == 0;
    return table.add(op, conv_inputs(types.next(), image, {image[1], 1, height, width},
                                     even ? image[1] : 0, even));
  };
  for (const Index taps : {2, 3, 5, 7, 9}) {
    for (const Index stride : {1, 2}) add({{stride}, {taps / 2}}, {2, 8, 6, 19}, taps, taps);
  }
  for (const Index taps : {3, 3, 5, 5, 7, 7})
    add({.padding = {taps / 2}}, {1, 66, 9, 15}, taps, taps);
  add({{3, 4}, {2, 1}}, {1, 12, 11, 14}, 4, 5);
  add({{1}, {2, 3}, {2, 3}}, {1, 4, 7, 29}, 3, 3);
  add({{2}, {4}, {2}}, {1, 4, 7, 29}, 5, 5);
  add({{1}, {6}, {6}}, {1, 4, 3, 4}, 3, 3);
  add({.padding = {1}}, {2, 144, 3, 5}, 3, 3);
  add({.padding = {1}}, {1, 256, 1, 1}, 3, 3);
  add({.padding = {2}}, {2, 6, 5, 9}, 5, 5);
  add({{2}, {1}}, {1, 3, 5, 9}, 3, 3);
  add({.padding = {1}}, {1, 8, 5, 9}, 3, 3).inputs[0].layout = {};
  for (const Index taps : {4, 31}) {
    table.add(ops::Conv1d{.padding = {taps - 1}, .groups = 16},
              conv_inputs(types.next(), {2, 16, 37}, {16, 1, taps}, 16));
  }
  // The stride rules out the FFT, which spreads a NaN over the image.
  Input& planted = add({{2, 3}}, {1, 4, 4, 20}, 2, 4).note("NaN").inputs[0];
  planted = planted.with(plant(not_a_number, {29}));
  const ops::Conv2d same{.padding = {1}, .groups = 8};
  table.add_layouts(same, conv_inputs(f16, {2, 8, 4, 5}, {8, 1, 3, 3}, 8, false), 4);
  table.add_chained(same, conv_inputs(bf16, {2, 8, 4, 5}, {8, 1, 3, 3}, 8));
  for (const Op& activation :
       std::vector<Op>{{}, ops::Relu{}, ops::Silu{}, ops::Hardswish{}, ops::Gelu{}}) {
    add_block(table, same, conv_inputs(types.next(), {2, 8, 4, 11}, {8, 1, 3, 3}, 8), 8,
              {{2, 8, 4, 11}, activation});
  }
}

/// Every count of filter tiles, slabs that end early, and tiles that end within a row.
void grouped_convolution_cases(Table& table) {
  const auto add = [&](const ops::Conv2d& op, const Sizes& image, Index outputs,
                       Index taps) -> OpCase& {
    const bool even = table.cases.size() % 2 == 0;
    return table.add(
        op, conv_inputs(even ? f16 : bf16, image, {outputs, image[1] / op.groups, taps, taps},
                        even ? outputs : 0, even));
  };
  for (const Index group : {4, 8, 16, 24, 32, 48, 64}) {
    add({.padding = {1}, .groups = 6}, {2, 6 * group, 9, 19}, 6 * group, 3);
    add({.stride = {2}, .padding = {1}, .groups = 2}, {1, 2 * group, 23, 14}, 2 * group, 3);
  }
  add({.groups = 18}, {1, 72, 5, 5}, 144, 1);
  add({.groups = 4}, {3, 48, 4, 4}, 24, 2);
  add({{1, 3}, {4, 0}, {3, 2}, 2}, {1, 16, 8, 40}, 80, 3);
  add({.padding = {1}, .groups = 2}, {1, 16, 5, 5}, 16, 3).inputs[0].layout = {};
  table.add(ops::Conv1d{.padding = {16}, .groups = 2},
            conv_inputs(f16, {2, 96, 150}, {96, 48, 32}, 96));
  const ops::Conv2d same{.padding = {1}, .groups = 4};
  table.add_chained(same, conv_inputs(f16, {2, 32, 6, 6}, {32, 8, 3, 3}, 32));
  for (const Op& activation : std::vector<Op>{{}, ops::Relu{}, ops::Silu{}}) {
    add_block(table, same, conv_inputs(f16, {2, 16, 7, 11}, {16, 4, 3, 3}, 16), 16,
              {{2, 16, 7, 11}, activation});
  }
}

/// Every width of copy, tails of every tile, split K, and phases with unequal or no taps.
void general_convolution_cases(Table& table) {
  for (const Index channels : {3, 6, 12, 40}) {
    for (const DType dtype : {channels % 4 == 0 ? f16 : bf16, f32}) {
      table.add(
          ops::Conv2d{{1, 2}, {1}},
          conv_inputs(dtype, {2, channels, 9, 17}, {channels + 33, channels, 3, 3}, channels + 33));
    }
  }
  table.add(ops::Conv2d{.padding = {1}}, conv_inputs(f32, {2, 3, 9, 8}, {16, 3, 3, 3}, 16))
      .inputs[0]
      .layout = {};
  table.add(ops::Conv2d{.padding = {2}, .dilation = {2}, .groups = 3},
            conv_inputs(f32, {1, 24, 7, 6}, {72, 8, 3, 3}, 72, false));
  table.add(ops::Conv1d{{2}, {3}}, conv_inputs(f32, {2, 130, 50}, {72, 130, 7}, 0));
  add_block(table, ops::Conv2d{.padding = {1}}, conv_inputs(f16, {1, 58, 5, 5}, {21, 58, 3, 3}, 21),
            21, {{1, 21, 5, 5}, ops::Silu{}});
  TypeRota types;
  const auto transposed = [&](const ops::ConvTranspose2d& op, const Sizes& image, Index outputs,
                              const Sizes& taps) {
    table.add(op, conv_inputs(types.next(), image,
                              {image[1], outputs / op.groups, taps[0], taps[1]}, outputs));
  };
  transposed({{2}, {1}}, {2, 64, 9, 10}, 40, {4, 4});
  transposed({{2}, {1}, {1}}, {1, 16, 12, 13}, 8, {3, 3});
  transposed({{1, 8}, {0, 4}}, {1, 32, 1, 21}, 16, {1, 16});
  transposed({{3, 4}, {0, 1}, {2, 3}}, {2, 8, 4, 5}, 1, {2, 3});
  transposed({{2, 4}, {3, 0}, {1, 0}, 2, {3, 2}}, {1, 16, 5, 4}, 12, {3, 3});
  transposed({{1}, {2}}, {1, 10, 7, 7}, 5, {3, 4});
}

/// Convolutions that are plain GEMMs: small ones of 1 x 1, and those of patches.
void gemm_convolution_cases(Table& table) {
  TypeRota types;
  for (const Index channels : {1, 6, 20, 64, 333, 1152}) {
    table.add(ops::Conv2d{},
              conv_inputs(types.next(), {3, channels, 1, 1}, {7, channels, 1, 1}, 7));
    add_block(table, ops::Conv2d{},
              conv_inputs(types.next(), {2, channels, 3, 2}, {10, channels, 1, 1}, 0), 10,
              {{2, 10, 3, 2}, ops::Silu{}});
  }
  table.add(ops::Conv2d{}, conv_inputs(f16, {40, 28, 1, 1}, {200, 28, 1, 1}, 200));
  table.add(ops::Conv1d{}, conv_inputs(bf16, {2, 12, 5}, {3, 12, 1}, 3));

  for (const Layout& layout : {Layout{}, channels_last()}) {
    const auto add = [&](const Sizes& image, const Sizes& weight, Index biases) {
      table
          .add(ops::Conv2d{{weight[2], weight[3]}},
               conv_inputs(types.next(), image, weight, biases))
          .inputs[0]
          .layout = layout;
    };
    add({2, 3, 32, 48}, {24, 3, 16, 16}, 24);
    add({1, 3, 30, 17}, {9, 3, 14, 14}, 0);
    add({2, 1, 9, 9}, {8, 1, 2, 4}, 8);
    add({1, 8, 4, 6}, {16, 8, 2, 2}, 16);
  }
  table.add(ops::Conv1d{{8}}, conv_inputs(f16, {2, 5, 43}, {16, 5, 8}, 16));
  table.add(ops::Conv2d{{2}}, conv_inputs(f32, {5, 4, 4}, {3, 5, 2, 2}, 3));
  table.add_layouts(ops::Conv2d{{4}}, conv_inputs(f16, {2, 5, 8, 8}, {8, 5, 4, 4}, 8, false), 4);
  table.add_chained(ops::Conv2d{{4}}, conv_inputs(bf16, {2, 5, 8, 8}, {8, 5, 4, 4}, 8));
}

void convolution_cases(Table& table) {
  tensor_core_cases(table);
  for (const DType dtype : floating_types) {
    table.add(ops::Conv2d{.padding = {1}}, conv_inputs(dtype, {2, 5, 9, 7}, {7, 5, 3, 3}, 7));
  }
  TypeRota types;
  const auto add = [&](const Op& op, const Sizes& image, const Sizes& weight, Index biases) {
    table.add(op, conv_inputs(types.next(), image, weight, biases, table.cases.size() % 2 == 0));
  };
  add(ops::Conv2d{{2, 3}, {0, 2}, {2, 1}}, {2, 6, 11, 10}, {5, 6, 2, 5}, 0);
  add(ops::Conv2d{.padding = {1}, .groups = 16}, {2, 16, 7, 9}, {16, 1, 3, 3}, 16);
  add(ops::Conv2d{.stride = {2}, .groups = 3}, {1, 3, 8, 8}, {6, 1, 3, 3}, 6);
  add(ops::Conv2d{.groups = 2}, {1, 16, 5, 6}, {24, 8, 1, 3}, 24);
  add(ops::Conv2d{.padding = {4}}, {1, 1, 1, 1}, {1, 1, 1, 1}, 1);
  add(ops::Conv2d{}, {8, 5, 4}, {8, 8, 2, 2}, 8);
  add(ops::Conv2d{}, {0, 8, 5, 4}, {8, 8, 2, 2}, 8);
  add(ops::Conv2d{}, {2, 8, 5, 4}, {0, 8, 2, 2}, 0);
  add(ops::Conv2d{}, {2, 0, 5, 4}, {8, 0, 2, 2}, 8);
  add(ops::Conv1d{{3}, {4}, {2}, 2}, {2, 6, 31}, {10, 3, 3}, 10);
  add(ops::Conv1d{{5}}, {1, 1, 200}, {16, 1, 10}, 0);
  add(ops::Conv1d{}, {4, 9}, {3, 4, 9}, 3);
  add(ops::Conv1d{}, {0, 4, 9}, {3, 4, 1}, 3);
  add(ops::ConvTranspose2d{{2}, {1}, {1}}, {2, 5, 4, 6}, {5, 7, 3, 3}, 7);
  add(ops::ConvTranspose2d{{2}}, {1, 32, 5, 5}, {32, 16, 2, 2}, 0);
  add(ops::ConvTranspose2d{{3, 1}, {2, 0}, {2, 1}, 2, {1, 2}}, {1, 6, 4, 3}, {6, 4, 4, 2}, 8);
  add(ops::ConvTranspose2d{.groups = 4}, {4, 1, 1}, {4, 1, 3, 2}, 4);
  add(ops::ConvTranspose2d{}, {0, 4, 3, 3}, {4, 2, 3, 2}, 2);
  table.add_layouts(ops::Conv2d{.padding = {1}},
                    conv_inputs(f16, {2, 8, 4, 5}, {8, 8, 3, 3}, 8, false), 4);
}

/// Sums of two convolutions, with enough results to become one GEMM.
void shortcut_cases(Table& table) {
  const auto add = [&](const Op& first, std::vector<Input> inputs, const Op& second,
                       const std::vector<Input>& others, const Op& activation) {
    inputs.insert(inputs.end(), others.begin(), others.end());
    std::vector<Step> steps{{first, {0, 1, 2}}, {second, {3, 4, 5}}, {ops::Add{}, {6, 7}}};
    if (!activation.name.empty()) steps.push_back({activation, {8}});
    table.add_graph(std::move(inputs), std::move(steps));
  };
  add(ops::Conv2d{}, conv_inputs(f16, {3, 8, 53, 51}, {136, 8, 1, 1}, 136), ops::Conv2d{{2}},
      conv_inputs(f16, {3, 24, 105, 102}, {136, 24, 1, 1}, 136), ops::Relu{});
  std::vector<Input> channels_first = conv_inputs(bf16, {1, 72, 99, 91}, {128, 72, 1, 1}, 128);
  channels_first[0].layout = {};
  add(ops::Conv2d{.padding = {1}}, conv_inputs(bf16, {1, 16, 99, 91}, {128, 16, 3, 3}, 0, false),
      ops::Conv2d{}, channels_first, {});
  add(ops::Conv1d{}, conv_inputs(f16, {2, 8, 2100}, {264, 8, 1}, 264), ops::Conv1d{{1}, {2}, {2}},
      conv_inputs(f16, {2, 40, 2100}, {264, 40, 3}, 0), ops::Silu{});
}

void fused_convolution_cases(Table& table) {
  const ops::Conv2d same{.padding = {1}};
  const Sizes result{2, 72, 7, 10};
  const auto add = [&](DType dtype, Index channels, Index biases, const Epilogue& epilogue) {
    add_block(table, same, conv_inputs(dtype, {2, channels, 7, 10}, {72, channels, 3, 3}, biases),
              72, epilogue);
  };
  for (const DType dtype : floating_types) add(dtype, 64, 72, {result, ops::Relu{}});
  add(f16, 64, 0, {.activation = ops::Relu{}, .norm = true});
  add(f32, 5, 72, {result, ops::Relu{}, true});
  add(f16, 3, 72, {result, ops::Relu{}});
  add(bf16, 16, 0, {result});
  add(f16, 16, 72, {{72, 1, 1}, ops::Relu{}});
  add(f16, 64, 72, {.activation = ops::Clamp{}, .bounds = {0, 1}});
  add(f32, 8, 72, {result, ops::Clamp{}, false, {-0.5, inf}});
  add(f16, 8, 72, {.activation = ops::Clamp{}, .bounds = {1, -1}});
  add(f16, 64, 72, {result, ops::Silu{}});
  add(bf16, 3, 72, {.activation = ops::Gelu{}});
  add(f16, 3, 72, {.activation = ops::Hardswish{}});
  add(f32, 8, 0, {.activation = ops::Gelu{"tanh"}});

  // Large enough for the TMA, and the first for a block to take several tiles.
  add_block(table, ops::Conv2d{}, conv_inputs(f16, {5, 8, 47, 43}, {72, 8, 1, 1}, 72), 72,
            {{5, 72, 47, 43}, ops::Relu{}});
  add_block(table, ops::Conv2d{{2}}, conv_inputs(bf16, {1, 200, 19, 18}, {40, 200, 1, 1}, 40), 40,
            {{1, 40, 10, 9}, ops::Silu{}});
  add_block(table, ops::Conv2d{}, conv_inputs(f16, {1, 200, 19, 18}, {40, 200, 1, 1}, 40), 40,
            {.activation = ops::Hardswish{}});

  add_block(table, same, conv_inputs(f16, {1, 16, 4, 4}, {8, 16, 3, 3}, 8), 8,
            {{1, 8, 4, 4}, ops::Relu{}})
      .inputs[3]
      .layout = {.offset = 1};
  add_block(table, ops::Conv2d{.padding = {1}, .groups = 8},
            conv_inputs(f16, {2, 8, 5, 5}, {8, 1, 3, 3}, 0), 8, {{}, ops::Clamp{}, true});
  add_block(table, ops::Conv1d{}, conv_inputs(bf16, {2, 16, 19}, {8, 16, 3}, 8), 8,
            {{2, 8, 17}, ops::Relu{}, true});
  add_block(table, ops::ConvTranspose2d{.stride = {2}, .groups = 2},
            conv_inputs(f32, {1, 6, 3, 4}, {6, 4, 2, 2}, 8), 8, {{1, 8, 6, 8}, ops::Relu{}, true});
  for (const DType dtype : {f16, f32}) {
    std::vector<Input> inputs = conv_inputs(dtype, {1, 16, 4, 5}, {16, 16, 1, 1}, 16);
    inputs[0] = inputs[0].with(plant(not_a_number, {12}));
    // The stride rules out the FFT, which spreads a NaN over the image.
    add_block(table, ops::Conv2d{{2}}, inputs, 16, {.activation = ops::Relu{}}).note("NaN");
  }
  // Without a batch axis, the norm is over the rows.
  add_block(table, same, conv_inputs(f32, {4, 4, 5}, {4, 4, 3, 3}, 4), 4, {.norm = true});
  add_block(table, same, conv_inputs(f32, {1, 4, 4, 5}, {4, 4, 3, 3}, 4, false), 4, {.norm = true});
  add_block(table, same, conv_inputs(f16, {0, 8, 4, 5}, {8, 8, 3, 3}, 8), 8,
            {{0, 8, 4, 5}, ops::Relu{}, true});
}

}  // namespace runner::test
