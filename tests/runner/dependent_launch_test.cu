#include <cuda_runtime.h>

#include "runner/fixtures.h"

namespace runner::test {
namespace {

/// Lets the next kernel start at once, and writes some hundred microseconds later.
__global__ void late_copy(char* to, const char* from, std::size_t bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  for (int i = 0; i < 20; ++i) __nanosleep(10000);
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < bytes;
       i += gridDim.x * blockDim.x)
    to[i] = from[i];
}

Context with_late_copy(bool dependent_launch, Launch launch) {
  Context context(
      {.device = Device::cuda(), .launch = launch, .dependent_launch = dependent_launch});
  context.register_op(same_op());
  context.register_kernel({.name = "acme.late",
                           .op = "acme.same",
                           .launch = [](const Arguments& arguments, Stream stream) {
                             late_copy<<<8, 128, 0, stream>>>(arguments.output<char>(0),
                                                              arguments.input<char>(0),
                                                              arguments.problem.inputs[0].bytes());
                           }});
  return context;
}

/// Makes a graph's inputs, of which one passes through the late copy.
struct Operands {
  Graph& graph;
  int late;
  int count = 0;

  Value operator()(const Dims& shape, DType dtype = DType::bf16) {
    const Value input = graph.input(text("x{}", count), dtype, shape);
    return count++ == late ? graph.add(Op("acme.same"), {input}) : input;
  }
};

using Build = std::function<Value(Graph&, Operands&)>;

std::map<std::string, Build> subjects() {
  std::map<std::string, Build> all;
  for (const std::int64_t rows : {1, 20, 1100}) {
    all[text("linear of {} rows", rows)] = [rows](Graph& g, Operands& in) {
      const Value y = g.add(ops::Linear{}, {in({rows, 256}), in({128, 256}), in({128})});
      return g.add(ops::Add{}, {g.add(ops::Silu{}, {y}), in({rows, 128})});
    };
  }
  all["normed int4"] = [](Graph& g, Operands& in) {
    const Value x = g.add(ops::RmsNorm{}, {in({2, 256}), in({256})});
    const Value weight =
        g.add(ops::Dequantize{}, {in({64, 128}, DType::u8), in({64, 2}), in({64, 2}, DType::u8)});
    return g.add(ops::Linear{}, {x, weight});
  };
  all["residual and norm"] = [](Graph& g, Operands& in) {
    return g.add(ops::LayerNorm{},
                 {g.add(ops::Add{}, {in({4, 256}), in({4, 256})}), in({256}), in({256})});
  };
  all["chain"] = [](Graph& g, Operands& in) {
    return g.add(ops::Exp{}, {g.add(ops::Mul{}, {in({4, 256}), in({256})})});
  };
  all["softmax"] = [](Graph& g, Operands& in) { return g.add(ops::Softmax{}, {in({4, 256})}); };
  for (const std::int64_t tokens : {1, 100}) {
    all[text("attention of {} tokens", tokens)] = [tokens](Graph& g, Operands& in) {
      return g.add(ops::Attention{}, {in({1, 4, tokens, 64}), in({1, 2, 200, 64}),
                                      in({1, 2, 200, 64}), in({1}, DType::i32)});
    };
  }
  for (const std::int64_t size : {8, 200}) {
    all[text("convolution of {} pixels", size * size)] = [size](Graph& g, Operands& in) {
      const ops::Permute channels_last{{0, 3, 1, 2}};
      return g.add(ops::Conv2d{}, {g.add(channels_last, {in({1, size, size, 64})}),
                                   g.add(channels_last, {in({64, 3, 3, 64})}), in({64})});
    };
  }
  return all;
}

/// In a workspace of NaN, which a kernel that reads too early takes for its operand.
std::string bits_from(const Context& context, const Graph& graph) {
  const OpsRunner runner(context, graph);
  const Plan plan = runner.setup_for({});
  TensorList inputs;
  for (const auto& [name, tensor] : runner.random_tensors(plan, 1))
    inputs.push_back({name, tensor});
  Bindings bindings = bindings_for(runner, plan, inputs);
  const std::vector<std::uint8_t> poison(plan.workspace_bytes(), 0xff);
  bindings.workspace = context.to_device(Tensor::from({std::ssize(poison)}, poison));
  const auto stream = context.create_stream();
  runner.execute(plan, bindings, stream.get()).check();
  return bits_of(bindings.outputs[0]);
}

TEST(DependentLaunch, WaitsForAProducerThatSignalsEarlyAndWritesLateOnTheGpu) {
  SKIP_WITHOUT_GPU();
  const Context serial = with_late_copy(false, Launch::stream);
  const std::array early{with_late_copy(true, Launch::stream), with_late_copy(true, Launch::graph)};
  for (const auto& [name, build] : subjects()) {
    for (int late = 0, count = 1; late < count; ++late) {
      Graph graph("late", serial);
      Operands operands{graph, late};
      graph.output("y", build(graph, operands));
      count = operands.count;
      const std::string expected = bits_from(serial, graph);
      for (const Context& context : early)
        EXPECT_TRUE(bits_from(context, graph) == expected) << name << ", operand " << late;
    }
  }
}

}  // namespace
}  // namespace runner::test
