#include "ops/cases/tables.h"

namespace runner::test {

// A view runs no kernel, so these check its strides, and the copy that makes it an output.
void view_cases(Table& table) {
  const std::vector<Op> views{ops::Reshape{{24, 16}},
                              ops::Reshape{{2, -1, 3, 8}},
                              ops::Reshape{{-1}},
                              ops::Slice{2, 1, 14, 3},
                              ops::Slice{-1, 8},
                              ops::Slice{1, -4, -1},
                              ops::Slice{0, -100, 100, 2},
                              ops::Slice{1, 5, 2},
                              ops::Narrow{1, 2, 3},
                              ops::Narrow{-1, 1, 15},
                              ops::Narrow{0, 4, 0},
                              ops::Select{0, 3},
                              ops::Select{-1, -2},
                              ops::Split{{1, 3}},
                              ops::Split{{5, 0, 8, 3}, -1},
                              ops::Transpose{},
                              ops::Transpose{0, 1},
                              ops::Transpose{1, 1},
                              ops::Permute{{2, 0, 1}},
                              ops::Permute{{-2, -1, 0}},
                              ops::Unsqueeze{0},
                              ops::Unsqueeze{-1},
                              ops::Contiguous{}};
  for (const Op& op : views) {
    for (const DType dtype : floating_types) table.add(op, {tensor(dtype, {4, 6, 16})});
    table.add(op, {tensor(u8, {4, 6, 16}).transposed()});
    table.add(op, {tensor(i64, {4, 6, 16}).laid({.padding = 3, .offset = 1}).constant()});
    table.add(op, {tensor(f16, {4, 6, 16}).laid({.repeated = 1})});
  }
  for (const DType dtype : all_types) {
    table.add(ops::Transpose{}, {tensor(dtype, {67, 131})});
    table.add(ops::Contiguous{}, {tensor(dtype, {33, 64}).laid({.padding = 16})});
  }
  for (const DType dtype : floating_types) {
    const Input x = tensor(dtype, {4, 6, 16});
    table.add_layouts(ops::Contiguous{}, {x}, 3);
    table.add(ops::Reshape{}, {tensor(dtype, {1, 1})});
    table.add(ops::Reshape{{0, 7}}, {tensor(dtype, {3, 0})});
    table.add(ops::Unsqueeze{}, {tensor(dtype, {})});
    table.add(ops::Select{0, 4}, {tensor(dtype, {5})});
    table.add(ops::Transpose{1, 2}, {tensor(dtype, {2, 8, 65, 64})});
    table.add(ops::Permute{{3, 0, 2, 1}}, {tensor(dtype, {2, 70, 3, 17}).laid({.padding = 5})});
    table.add(ops::Permute{{7, 0, 5, 2, 3, 6, 1, 4}}, {tensor(dtype, {2, 3, 2, 1, 2, 3, 2, 2})});
    table.add_chained(ops::Slice{2, 1, 9}, {x});
    table.add_graph({x}, {{ops::Transpose{0, 2}, {0}},
                          {ops::Slice{0, 3, 11}, {1}},
                          {ops::Reshape{{-1, 8}}, {2}},
                          {ops::Select{1, 5}, {3}}});
  }
}

}  // namespace runner::test
