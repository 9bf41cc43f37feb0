#include <algorithm>

#include "ops/cases/tables.h"

// The ops that reduce or look up whole rows.
namespace runner::test {
namespace {

/// Around the sizes at which a row outgrows a warp, a block and a block's registers.
constexpr std::array row_widths{1,    3,    8,    31,   64,   129,   384,   576,  1000,
                                1025, 2048, 4096, 4099, 8192, 16392, 33001, 50000};

Index rows_for(Index width) { return width < 600 ? 19 : width < 5000 ? 3 : 2; }

}  // namespace

void norm_cases(Table& table) {
  const Op rms = ops::RmsNorm{1e-5};
  const Op layer = ops::LayerNorm{};
  for (const DType dtype : floating_types) {
    for (const Index width : row_widths) {
      const Input x = tensor(dtype, {rows_for(width), width});
      const Input vector = tensor(dtype, {width}).constant(width % 3 != 0);
      table.add(rms, {x, vector});
      table.add(layer, {x, vector, vector});
    }
    const Input x = tensor(dtype, {2, 5, 96});
    const Input vector = tensor(dtype, {96});
    const Input plane = tensor(dtype, {5, 96});
    table.add_layouts(rms, {x, vector}, 3);
    table.add_layouts(layer, {x, vector, vector}, 3);
    table.add(layer, {x, {}, vector});
    table.add(layer, {x, plane, plane.transposed()});
    table.add(layer, {x, {}, plane});
    table.add(ops::RmsNorm{.normalized_shape = Dims{5, 96}}, {x.laid({.padding = 8})});
    table.add(ops::LayerNorm{.normalized_shape = Dims{2, 5, 96}}, {x});
    table.add(ops::RmsNorm{}, {x.with(normal(3e-4))}).note("as small as the default eps");
    table.add(ops::RmsNorm{0.5}, {x});
    table.add(ops::LayerNorm{0.5}, {x});
    table.add(layer, {x.with(dtype == f32 ? normal(1, 20) : normal(8, 1000))})
        .note("far off centre");
    for (const Op& op : {rms, layer}) {
      table.add(op, {x});
      table.add(op, {x, plane});
      table.add(op, {vector, vector});
      table.add(op, {tensor(dtype, {0, 96}), vector});
      table.add(op, {tensor(dtype, {4, 0})});
      table.add(op, {tensor(dtype, {70000, 4})});
      table.add(op, {x.laid({.order = {1, 0, 2}}), vector});
      table.add(op, {x.with(normal(5000))}).note("squares beyond f16");
      table.add(op, {x.with(cycle({0})), vector}).note("zeros");
      table.add(op, {x.with(plant(not_a_number, {200}))}).note("one row has a NaN");
      table.add_chained(op, {tensor(dtype, {9, 2048}), tensor(dtype, {2048}).constant()});
      table.add_chained(op, {tensor(dtype, {2, 20001})});
    }
  }
}

void softmax_cases(Table& table) {
  const Op op = ops::Softmax{};
  for (const DType dtype : floating_types) {
    for (const Index width : row_widths) {
      table.add(op, {tensor(dtype, {rows_for(width), width}).with(normal(3))});
    }
    const Input x = tensor(dtype, {3, 7, 40}).with(normal(3));
    table.add_layouts(op, {x}, 3);
    for (const Index dim : {0, 1, -2, 2}) table.add(ops::Softmax{dim}, {x});
    table.add(ops::Softmax{1}, {x.transposed()});
    table.add(ops::Softmax{0}, {tensor(dtype, {3000, 3}).with(normal(3))});
    for (const Sizes& shape : std::vector<Sizes>{{0, 8}, {8, 0}, {33}, {70000, 3}}) {
      table.add(op, {tensor(dtype, shape)});
    }
    table.add(op, {x.with(normal(8, 1000))}).note("beyond exp's range");
    table.add(op, {x.with(normal(8, -1000))}).note("below exp's range");
    table.add(op, {x.with(plant(not_a_number, {45})).with(plant(inf, {130}))}).note("NaN and inf");
    for (const Index width : {40, 2000, 40000}) {
      const Fill masked = [width](Array& array, Random&) {
        std::fill_n(array.reals.begin(), 2 * width - 3, -inf);
      };
      table.add(op, {tensor(dtype, {3, width}).with(masked)}).note("rows all and mostly -inf");
      table.add_chained(op, {tensor(dtype, {3, width}).with(normal(3))});
    }
  }
}

void argmax_cases(Table& table) {
  const Op last = ops::Argmax{-1};
  constexpr Index vocabulary = 128256;
  for (const DType dtype : {f32, f16, bf16, i8, u8, i32, i64}) {
    const Input x = tensor(dtype, {3, 7, 40});
    for (const bool keepdim : {false, true}) {
      table.add(ops::Argmax{{}, keepdim}, {x});
      for (const Index dim : {0, 1, -1}) table.add(ops::Argmax{dim, keepdim}, {x});
    }
    table.add(ops::Argmax{}, {x.transposed()});
    table.add(ops::Argmax{}, {tensor(dtype, {})});
    table.add(last, {tensor(dtype, {0, 5})});
    table.add(last, {tensor(dtype, {4, 5001}).with(between(-9, -3))}).note("ties");
  }
  for (const DType dtype : floating_types) {
    for (const Index width : {1, 31, 1025, 50257}) table.add(last, {tensor(dtype, {3, width})});
    table.add_layouts(last, {tensor(dtype, {3, 7, 40})}, 2);
    table.add(last, {tensor(dtype, {70000, 3})});
    const Input logits = tensor(dtype, {1, vocabulary});
    table.add(last, {logits.with(plant(9, {vocabulary - 1}))}).note("the last wins");
    table.add(last, {logits.with(plant(9, {4099, 4100, 65536, 128000}))}).note("ties");
    table.add(last, {logits.with(plant(inf, {7})).with(plant(not_a_number, {70001, 99000}))})
        .note("NaN");
    table.add(last, {logits.with(cycle({-inf}))}).note("all -inf");
    table.add(last, {tensor(dtype, {2, 99}).with(cycle({-1, -0.0, 0}))})
        .note("zeros of both signs");
    table.add(last, {tensor(dtype, {2, 99}).with(plant(-not_a_number, {50, 120}))}).note("-NaN");
    table.add_chained(last, {tensor(dtype, {3, vocabulary})});
  }
  const Fill close = [](Array& array, Random& random) {
    for (std::int64_t& value : array.integers) value = (Index{1} << 60) + random.bits() % 100;
  };
  table.add(last, {tensor(i64, {3, 300}).with(close)}).note("equal as float64");
}

void embedding_cases(Table& table) {
  const Op op = ops::Embedding{};
  const auto ids = [](DType dtype, Sizes shape) {
    return tensor(dtype, std::move(shape)).with(between(0, 50));
  };
  for (const DType dtype : all_types) {
    for (const Index width : {1, 7, 64}) {
      table.add(op, {ids(width == 7 ? i32 : i64, {3, 11}), tensor(dtype, {50, width}).constant()});
    }
  }
  for (const DType dtype : floating_types) {
    const Input weight = tensor(dtype, {50, 32});
    table.add_layouts(op, {ids(dtype == f16 ? i32 : i64, {3, 5}), weight}, 3);
    for (const Sizes& shape : std::vector<Sizes>{{}, {1}, {0}, {2, 0}, {2, 3, 4}}) {
      table.add(op, {ids(i32, shape), weight});
    }
    table.add(op, {ids(i64, {4}), tensor(dtype, {50, 0})});
    table.add(op, {ids(i64, {2, 40}), tensor(dtype, {50, 4096}).constant()});
    table.add(op, {ids(i32, {70000}), tensor(dtype, {50, 2})});
    table.add(op, {listed(i32, {0, 49, 50, 3}), weight}).faults_on(50);
    table.add(op, {listed(i32, {-1, 4}), weight}).faults_on(-1);
    // Its low 32 bits are a good index.
    table.add(op, {listed(i64, {2, 4294967299}), weight}).faults_on(4294967299);
  }
  table.add(op, {listed(i64, {128255, 0, 65536}), tensor(bf16, {128256, 8}).constant()});
  table.add(op, {listed(i64, {7}), tensor(f32, {0, 8})}).faults_on(7);
}

}  // namespace runner::test
