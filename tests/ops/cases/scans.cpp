#include <algorithm>
#include <cmath>

#include "ops/cases/tables.h"

namespace runner::test {
namespace {

void sort_rows(Array& array, Random& /*random*/) {
  const Index length = array.shape.back();
  for (Index first = 0; first < array.size(); first += length) {
    if (is_floating(array.dtype)) {
      std::sort(array.reals.begin() + first, array.reals.begin() + first + length);
    } else {
      std::sort(array.integers.begin() + first, array.integers.begin() + first + length);
    }
  }
}

void running_cases(Table& table) {
  for (const DType dtype : {f32, f16, bf16, i8, i64}) {
    const auto values = [&](Sizes shape) {
      return tensor(dtype, std::move(shape))
          .with(is_floating(dtype) ? normal(0.1, 1) : between(-3, 9));
    };
    for (const Index dim : {0, -1}) {
      std::vector<Op> all{ops::Cumprod{dim}, ops::Cummax{dim}, ops::Cummin{dim}};
      if (is_floating(dtype)) all.emplace_back(ops::Logcumsumexp{dim});
      for (const Op& op : all) {
        for (const Sizes& shape : std::vector<Sizes>{{0}, {1}, {3, 0}, {70, 5, 9}})
          table.add(op, {values(shape)});
        table.add(op, {values({5, 33}).transposed()});
        if (!is_floating(dtype)) continue;
        table.add(op, {tensor(dtype, {6}).with(cycle({-inf, -inf, 2, inf, not_a_number, 1}))})
            .note("special values");
      }
    }
  }
  table.add(ops::Logcumsumexp{}, {tensor(f32, {99}).with(normal(300))}).note("exp would overflow");
}

void search_cases(Table& table) {
  for (const DType dtype : {f32, bf16, i32, i64}) {
    const auto ties = [&](Sizes shape) {
      return tensor(dtype, std::move(shape)).with(between(-9, 9));
    };
    for (const bool right : {false, true}) {
      const ops::Searchsorted op{right};
      for (const Index length : {0, 1, 30}) {
        table.add(op, {ties({length}).with(sort_rows), ties({4, 100})});
        table.add(op, {ties({2, 3, length}).with(sort_rows), ties({2, 3, 7}).transposed()});
      }
      if (!is_floating(dtype)) continue;
      const Input special = tensor(dtype, {5}).with(cycle({-inf, -0., 0, inf, not_a_number}));
      table.add(op, {special, special}).note("special values");
    }
  }
}

void accumulation_cases(Table& table) {
  for (const std::string how : {"sum", "prod", "amax", "amin"}) {
    for (const DType dtype : {f32, f16, bf16, u8, i32, i64, boolean}) {
      const auto values = [&](Sizes shape) {
        const Input input = tensor(dtype, std::move(shape));
        return is_floating(dtype) && how == "prod" ? input.with(normal(0.05, 1)) : input;
      };
      const ops::ScatterReduce rows{0, how};
      const Input index = tensor(i64, {300, 6}).with(between(0, 9));
      table.add(rows, {values({11, 7}), index, values({301, 6})});
      table.add(ops::ScatterReduce{-1, how},
                {values({300, 9}).transposed(), index.transposed(), values({300, 8})});
      table.add(rows, {values({4}), tensor(i32, {0}), values({0})});
      table.add(rows, {values({4}), listed(i32, {1, 4}), values({2})}).faults_on(4);
    }
    table
        .add(ops::ScatterReduce{0, how},
             {tensor(f32, {5}).with(cycle({1, 1, 1, 1, inf})), listed(i64, {0, 1, 1, 2, 3, 3, 4}),
              tensor(f32, {7}).with(cycle({not_a_number, inf, -inf, -inf, 1e30, 1e-30, 0}))})
        .note("special values");
  }
}

}  // namespace

void scan_cases(Table& table) {
  running_cases(table);
  search_cases(table);
  accumulation_cases(table);
  for (const DType dtype : floating_types) {
    for (const Dims& size : std::vector<Dims>{{}, {0}, {3, 1001}}) {
      table.add(ops::Rand{size, dtype}, {tensor(i64, {})});
      table.add(ops::Randn{size, dtype}, {listed(i32, {7})});
    }
  }
}

void bit_cases(Table& table) {
  for (const DType dtype : integer_types) {
    const Input x = tensor(dtype, {3, 40});
    for (const Op& op : std::vector<Op>{ops::BitwiseAnd{}, ops::BitwiseOr{}, ops::BitwiseXor{}}) {
      table.add_layouts(op, {x, tensor(dtype, {40})}, 2);
      table.add_chained(op, {x, number(i64, 5)});
      if (dtype == i8) table.add(op, {tensor(boolean, {40}), tensor(boolean, {40})});
    }
    const Input counts = tensor(dtype, {40}).with(cycle({0, 1, 7, 8, 31, 32, 63, 64, -1}));
    table.add(ops::BitwiseLeftShift{}, {x, counts});
    table.add(ops::BitwiseRightShift{}, {x, counts});
  }
  table.add_layouts(ops::Bitcast{i32}, {tensor(f32, {3, 40})}, 2);
  table.add(ops::Bitcast{f32}, {tensor(i32, {999}).with(between(0, 1 << 30))});
  table.add(ops::Bitcast{bf16}, {tensor(f16, {7})});
  table.add(ops::Bitcast{i8}, {tensor(u8, {0})});

  for (const DType a : {i8, u8}) {
    for (const DType b : {i8, u8}) {
      for (const auto [m, k, n] : std::vector<std::array<Index, 3>>{
               {1, 1, 1}, {0, 4, 4}, {3, 0, 5}, {5, 37, 3}, {130, 256, 72}, {67, 1030, 129}})
        table.add(ops::IntegerMatmul{},
                  {tensor(a, {m, k}), tensor(b, {k, n}).constant(m % 2 == 0)});
      table.add(ops::IntegerMatmul{}, {tensor(a, {2, 1, 9, 48}), tensor(b, {3, 48, 17})});
    }
  }
  table.add_layouts(ops::IntegerMatmul{}, {tensor(u8, {20, 64}), tensor(i8, {64, 24})}, 2);
}

}  // namespace runner::test
