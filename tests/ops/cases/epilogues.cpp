#include <functional>

#include "ops/cases/builder.h"

namespace runner::test {
namespace {

using Id = CaseBuilder::Id;
using Function = std::function<Id(CaseBuilder&, Id)>;

Id with_number(CaseBuilder& b, const Op& op, Id x, double value) {
  return b.add(op, {x, b.input(number(f32, value))});
}

Id above(CaseBuilder& b, Id x, double bound, Id otherwise) {
  return b.add(ops::Where{}, {with_number(b, ops::Gt{}, x, bound), x, otherwise});
}

/// Activations as PyTorch's export writes them.
std::vector<Function> written_activations(DType dtype) {
  return {
      [](CaseBuilder& b, Id x) { return b.add(ops::Sigmoid{}, {x}); },
      [](CaseBuilder& b, Id x) {
        return b.add(ops::Mul{},
                     {x, b.add(ops::Sigmoid{}, {with_number(b, ops::Mul{}, x, 1.702)})});
      },
      [](CaseBuilder& b, Id x) { return above(b, x, 0, with_number(b, ops::Mul{}, x, 0.1)); },
      [](CaseBuilder& b, Id x) { return above(b, x, 0, b.add(ops::Expm1{}, {x})); },
      [](CaseBuilder& b, Id x) { return with_number(b, ops::Pow{}, b.add(ops::Relu{}, {x}), 2); },
      [](CaseBuilder& b, Id x) {
        const Id softplus = above(b, x, 20, b.add(ops::Log1p{}, {b.add(ops::Exp{}, {x})}));
        return b.add(ops::Mul{}, {b.add(ops::Tanh{}, {softplus}), x});
      },
      [dtype](CaseBuilder& b, Id x) {
        const Id raised = with_number(b, ops::Add{}, b.add(ops::Cast{f32}, {x}), 3);
        const Id bounded =
            b.add(ops::Clamp{}, {raised, b.input(number(f32, 0)), b.input(number(f32, 6))});
        return b.add(ops::Cast{dtype}, {with_number(b, ops::Div{}, bounded, 6)});
      },
      [](CaseBuilder& b, Id x) {
        return b.add(ops::Add{}, {x, b.add(ops::Neg{}, {b.add(ops::Tanh{}, {x})})});
      }};
}

Id convolution(CaseBuilder& b, DType dtype, const Sizes& image, Index filters, Index taps,
               Index groups) {
  const Index inputs = image[1] / groups;
  return b.add(ops::Conv2d{.padding = {taps / 2}, .groups = groups},
               {b.input(tensor(dtype, image).laid({.order = {0, 2, 3, 1}})),
                b.input(tensor(dtype, {filters, inputs, taps, taps})
                            .with(normal(1 / std::sqrt(inputs * taps * taps)))
                            .constant()),
                b.input(tensor(dtype, {filters}).constant())});
}

}  // namespace

void activation_step_cases(Table& table) {
  for (const DType dtype : {f16, bf16}) {
    for (const Function& activation : written_activations(dtype)) {
      CaseBuilder gemm;
      activation(gemm, gemm.linear(gemm.input(tensor(dtype, {130, 64})), dtype, 64, 72, true));
      gemm.finish(table);
      CaseBuilder conv;
      activation(conv, convolution(conv, dtype, {2, 16, 3, 5}, 16, 1, 1));
      conv.finish(table);
    }
  }
  const Function quick_gelu = written_activations(f16)[1];
  for (const auto& [channels, groups] : {std::pair(3, 1), {16, 16}, {16, 2}}) {
    CaseBuilder b;
    quick_gelu(b, b.add(ops::Relu{}, {convolution(b, f16, {1, channels, 9, 7}, 16, 3, groups)}));
    b.finish(table);
  }
  for (const Index rows : {1, 140}) {
    CaseBuilder b;
    const Id hidden =
        b.add(ops::Gelu{}, {b.linear(b.input(tensor(f16, {rows, 1024})), f16, 1024, 64, true)});
    quick_gelu(b, b.add(ops::Add{}, {hidden, b.input(tensor(f16, {rows, 64}))}));
    b.finish(table);
  }
}

/// Enough tiles for a block to take several, and for clusters; and few enough to split K.
void tiled_gemm_cases(Table& table) {
  struct Problem {
    Index rows, columns, k;
  };
  int turn = 0;
  for (const auto [rows, columns, k] : std::vector<Problem>{{20000, 96, 72},
                                                            {9001, 320, 8},
                                                            {2100, 1160, 136},
                                                            {17000, 24, 200},
                                                            {700, 3001, 64},
                                                            {1500, 760, 840},
                                                            {130, 200, 2056},
                                                            {65, 8, 4096}}) {
    for (const Op& activation : std::vector<Op>{{}, ops::Relu{}, ops::Silu{}}) {
      const DType dtype = ++turn % 2 == 0 ? f16 : bf16;
      CaseBuilder b;
      Id y = b.linear(b.input(tensor(dtype, {rows, k})), dtype, k, columns, turn % 4 != 0);
      if (!activation.name.empty()) y = b.add(activation, {y});
      if (turn % 5 < 3) b.add(ops::Add{}, {y, b.input(tensor(dtype, {rows, columns}))});
      b.finish(table);
    }
    table.add(ops::Matmul{}, {tensor(f16, {rows, k}),
                              tensor(f16, {k, columns}).with(normal(1 / std::sqrt(k))).constant()});
  }
}

}  // namespace runner::test
