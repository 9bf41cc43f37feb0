#include <gmock/gmock.h>

#include "ops/cases/tables.h"
#include "ops/harness/compare.h"
#include "ops/reference/reference.h"
#include "runner/ops_runner.h"
#include "support/devices.h"

namespace runner::test {
namespace {

// Too large for the tables, whose references compute every element.
TEST(HugeTensors, HaveARightLastRowOnTheGpu) {
  SKIP_WITHOUT_GPU();
  constexpr Index width = 512;
  constexpr Index rows = (Index{1} << 31) / width + 1;
  if (list_gpus()[0].memory_bytes < std::size_t{12} << 30) GTEST_SKIP() << "needs a GPU of 12 GiB";

  const auto last_row = [](const Tensor& all) {
    const TensorDesc row(all.dtype(), {1, all.numel() / rows});
    return all.view(row, all.bytes() - row.bytes());
  };
  const auto bytes_of = [](const Tensor& tensor) { return static_cast<std::byte*>(tensor.data()); };
  Random random(1);
  const Array row = tensor(f16, {1, width}).generate(random);
  const Tensor staged = Tensor::host(f16, {1, width});
  row.store(bytes_of(staged), offsets({width}, {1}));
  const Context context({.device = Device::cuda()});
  const Tensor x = context.zeros(f16, {rows, width});
  copy(last_row(x), staged);

  for (const Op& op : std::vector<Op>{ops::Softmax{}, ops::RmsNorm{}, ops::LayerNorm{}, ops::Gelu{},
                                      ops::Cast{bf16}, ops::Argmax{-1, true}}) {
    Graph graph;
    graph.output("y", graph.add(op, {graph.input("x", f16, {rows, width})}));
    const Tensor y = last_row(OpsRunner(context, graph).run({x})[0]).cpu();

    const Reference& reference = reference_for(op.name);
    const Array expected = reference.compute(op, {&row})[0];
    Array actual(expected.dtype, expected.shape);
    actual.load(bytes_of(y), offsets({actual.size()}, {1}));
    EXPECT_EQ(compare(actual, expected, reference.exact), "") << to_string(op);
  }
}

TEST(HugeTensors, HaveRightRowsInEachBatchOfAnUnalignedGemm) {
  SKIP_WITHOUT_GPU();
  constexpr Index rows = 1501;
  constexpr Index columns = 50'257;
  const auto rows_by = [&](const std::string& kernel) {
    const Context context({.device = Device::cuda(), .force = {{"linear", kernel}}});
    const TensorList inputs{{"x", context.empty(f16, {rows, 16})},
                            {"weight", context.empty(f16, {columns, 16})}};
    Graph graph;
    graph.output("y", graph.add(ops::Linear{}, {graph.input("x", f16, {rows, 16}),
                                                graph.input("weight", f16, {columns, 16})}));
    random_fill(inputs[0], 1);
    random_fill(inputs[1], 2);
    const Tensor y = OpsRunner(context, graph).run(inputs)[0];
    return y.view({f16, {rows / 125 + 1, columns}, {125 * columns, 1}}).cpu().to_vector<float>();
  };
  EXPECT_THAT(rows_by("cuda.gemm_unaligned"),
              testing::Pointwise(testing::FloatNear(0.04), rows_by("cublaslt.matmul")));
}

}  // namespace
}  // namespace runner::test
