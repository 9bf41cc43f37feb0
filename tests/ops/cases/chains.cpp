#include "ops/cases/tables.h"

// A generated kernel meets every layout here. tests/passes/chains_test.cpp has every op and type.
namespace runner::test {
namespace {

/// max(a * b, c).
OpCase& add_chain(Table& table, const Input& a, const Input& b, const Input& c) {
  return table.add_graph({a, b, c}, {{ops::Mul{}, {0, 1}}, {ops::Maximum{}, {3, 2}}});
}

}  // namespace

void chain_cases(Table& table) {
  const Layout channels_last{.order = {0, 2, 3, 1}};
  for (const DType dtype : {f32, bf16, i8, i64}) {
    const auto of = [&](Sizes shape) { return tensor(dtype, std::move(shape)); };
    for (const Sizes& shape : std::vector<Sizes>{{0}, {1}, {3, 0}, {7}, {8}, {2049}, {9, 1031}})
      add_chain(table, of(shape), of(shape), of({shape.back()}));
    for (const Layout& layout : std::vector<Layout>{{.offset = 1},
                                                    {.step = 2},
                                                    {.padding = 16},
                                                    {.padding = 3},
                                                    {.repeated = 1},
                                                    transposed_layout(3)}) {
      const Input x = of({3, 5, 48});
      add_chain(table, x.laid(layout), x, of({5, 1}));
      add_chain(table, x, x.laid(layout), x.laid(layout));
    }
    add_chain(table, of({5, 48}), of({48}), of({1})).into({.offset = 1});
    for (const Sizes& shape : std::vector<Sizes>{{2, 16, 4, 4}, {2, 3, 7, 7}}) {
      const Input by_channel = of({shape[1], 1, 1});
      add_chain(table, of(shape), by_channel, by_channel);
      add_chain(table, of(shape).laid(channels_last), by_channel, of(shape)).into(channels_last);
    }
    add_chain(table, of({2, 1, 3, 1, 2, 1, 3, 1}), of({3, 1, 2, 1, 3, 1, 2}), of({1}));
    add_chain(table, of({}), of({}), of({}));
  }
}

}  // namespace runner::test
