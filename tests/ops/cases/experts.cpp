#include "ops/cases/tables.h"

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

}  // namespace

void expert_cases(Table& table) {
  for (const DType dtype : floating_types) {
    quantised_expert_cases(table, dtype);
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
