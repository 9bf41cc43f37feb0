#include "ops/cases/tables.h"

namespace runner::test {
namespace {

/// Corners on a lattice, so that f32 holds each area exactly. A box ends a row of `width` values.
Fill corners(Index width, std::uint64_t most_start, std::uint64_t most_size) {
  return [=](Array& array, Random& random) {
    for (Index end = width; end <= array.size(); end += width) {
      if (width == 5) array.reals[end - 5] = static_cast<double>(random.bits() % 2);
      for (const Index at : {end - 4, end - 3}) {
        array.reals[at] = static_cast<double>(random.bits() % most_start) - 3;
        array.reals[at + 2] = array[at] + static_cast<double>(random.bits() % most_size);
      }
    }
  };
}

void grid_cases(Table& table) {
  TypeRota types;
  for (const std::string mode : {"bilinear", "nearest", "bicubic"}) {
    for (const std::string padding : {"zeros", "border", "reflection"}) {
      for (const bool aligned : {false, true}) {
        const ops::GridSample op{mode, padding, aligned};
        const DType dtype = types.next();
        table.add(op, {tensor(f32, {2, 3, 7, 9}), tensor(f32, {2, 5, 11, 2})});
        table.add(op,
                  {tensor(dtype, {2, 8, 4, 1}).laid({{0, 2, 3, 1}}), tensor(f32, {2, 9, 3, 2})});
        table.add(op, {tensor(dtype, {1, 2, 3, 4, 5}), tensor(dtype, {1, 4, 3, 6, 3})});
      }
    }
  }
  table.add_layouts(ops::GridSample{}, {tensor(f16, {2, 3, 7, 9}), tensor(f16, {2, 5, 4, 2})}, 4);
  table.add(ops::GridSample{}, {tensor(f32, {2, 3, 7, 9}), tensor(f32, {2, 0, 4, 2})});
}

void region_cases(Table& table) {
  TypeRota types;
  const Input boxes = tensor(f32, {9, 5}).with(corners(5, 30, 20));
  for (const std::string mode : {"avg", "max"}) {
    for (const Index ratio : {0, 2}) {
      for (const bool aligned : {false, true}) {
        const ops::RoiAlign op{{4, 2}, 0.5, ratio, aligned, mode};
        table.add(op, {tensor(f32, {2, 3, 13, 11}), boxes});
        table.add(op, {tensor(types.next(), {2, 8, 1, 16}).laid({{0, 2, 3, 1}}), boxes});
      }
    }
  }
  const Input images = tensor(f32, {2, 3, 13, 11});
  table.add(ops::RoiAlign{}, {images, tensor(f32, {0, 5})});
  table.add(ops::RoiAlign{}, {images, boxes.with(plant(2, {15}))}).faults_on(3);
}

void suppression_cases(Table& table) {
  for (const Index length : {0, 1, 31, 64, 65, 700, 2500}) {
    const Input boxes = tensor(length == 64 ? f16 : f32, {3, length, 4}).with(corners(4, 90, 40));
    table.add(ops::Nms{}, {boxes, number(f32, 0.5)});
    table.add(ops::Nms{}, {boxes, tensor(f32, {1}).with(cycle({0.25})),
                           listed(i64, {length / 2, 0, length + 1}), listed(i32, {40})});
  }
  table.add(ops::Nms{}, {tensor(f32, {1, 1500, 4}).with(corners(4, 90, 40)), number(f32, 1)})
      .note("all are kept");
}

}  // namespace

void detection_cases(Table& table) {
  grid_cases(table);
  region_cases(table);
  suppression_cases(table);
}

}  // namespace runner::test
