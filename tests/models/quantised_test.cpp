#include <gmock/gmock.h>

#include "models/synthetic.h"
#include "runner/models/llama.h"
#include "runner/ops/elementwise.h"
#include "runner/ops/nn.h"
#include "runner/ops_runner.h"

namespace runner::models {
namespace {

std::size_t bytes_of(const Graph& graph) {
  std::size_t bytes = 0;
  for (const auto& [name, tensor] : graph.constants()) bytes += tensor.bytes();
  return bytes;
}

Tensor normal(const Shape& shape, std::uint64_t seed, float mean = 0) {
  Tensor tensor = Tensor::host(DType::f32, shape);
  random_fill(tensor, seed, {.mean = mean, .deviation = 0.05F});
  return tensor;
}

/// Two calls of one layer.
Graph shared_layer(std::int64_t size) {
  Graph layer("layer");
  const Value weight = layer.constant("w", normal({size, size}, 1));
  layer.output(
      "y", layer.add(ops::Linear{}, {layer.input("x", DType::f32, {"n", size}), weight}, "dense"));
  Graph graph("twice");
  const Value first = graph.call(layer, {graph.input("x", DType::f32, {"n", size})}, "first")[0];
  graph.output("y", graph.call(layer, {graph.add(ops::Mul{}, {first, 2})}, "second")[0]);
  return graph;
}

struct Format {
  Quantization format;
  double error;  ///< Of one product on normal values: a step over the root of 12, in deviations.
  double bytes;  ///< For each value of a weight with rows of 256, in f32.
};

constexpr std::array<Format, 3> formats{{{Quantization::int8, 0.007, 1 + 4. / 256},
                                         {Quantization::fp8, 0.037, 1 + 4. / 256},
                                         {Quantization::int4, 0.1, 0.5 + 5. / 128}}};

class Quantised : public test::OnEachDevice {
 protected:
  [[nodiscard]] Context context() const { return Context({.device = device()}); }
};

TEST_P(Quantised, GraphsShrinkAndErrAsTheirStepsSay) {
  const Graph graph = shared_layer(256);
  const Tensor x = normal({9, 256}, 2);
  const Tensor exact = OpsRunner(context(), graph).run({x})[0];
  for (const auto& [format, error, bytes] : formats) {
    const Graph small = quantize_linears(context(), graph, format);
    EXPECT_EQ(static_cast<double>(bytes_of(small)), 256 * 256 * bytes) << to_string(format);
    const Tensor y = OpsRunner(context(), small).run({x})[0];
    EXPECT_NEAR(relative_error(y, exact) / (error * std::sqrt(2)), 1, 0.2) << to_string(format);

    const Graph loaded = graph_from_json(context(), graph_to_json(small), small.constants());
    EXPECT_TRUE(loaded == small);
    EXPECT_EQ(relative_error(OpsRunner(context(), loaded).run({x})[0], y), 0);
  }
}

TEST_P(Quantised, SaysWhatItLeavesAndRefusesWhatIsWrong) {
  std::string warning;
  const Context own({.device = device(),
                     .log_callback = [&](LogLevel, std::string_view line) { warning = line; }});
  Graph graph("g");
  const Value x = graph.input("x", DType::f32, {2, 32});
  graph.output("y", graph.add(ops::Linear{}, {x, x}));
  EXPECT_TRUE(quantize_linears(own, graph, Quantization::int8) == graph);
  EXPECT_THAT(warning, testing::HasSubstr("0 products were quantised and 1 were left"));
  graph.add(ops::Linear{}, {x, graph.constant("w", normal({4, 32}, 1).cpu(DType::f16))}, "mixed");
  EXPECT_ERROR(quantize_linears(own, graph, Quantization::fp8), Code::dtype, "mixed", "f16");
}

TEST(QuantisedOnAGpu, EachFormatIsReadInPlaceAtAnyNumberOfRows) {
  SKIP_WITHOUT_GPU();
  const Context own({.device = Device::cuda()});
  for (const std::int64_t columns : {264, 131}) {
    Graph graph;
    const Value weight = graph.constant("w", normal({columns, 512}, 1).cpu(DType::bf16));
    graph.output("y",
                 graph.add(ops::Linear{}, {graph.input("x", DType::bf16, {"rows", 512}), weight}));
    for (const Format& format : formats) {
      const OpsRunner runner(own, quantize_linears(own, graph, format.format));
      for (const std::int64_t rows : {1, 3, 64, 256}) {
        const Plan plan = runner.setup_for({{"rows", rows}});
        for (const KernelNodeInfo& node : plan.kernels()) {
          EXPECT_NE(node.kernel, "cuda.dequantize") << rows;
          EXPECT_NE(node.kernel, "cuda.scaled_linear_plain") << rows;
        }
        // Inputs that fp8 holds exactly, so that it is all one whether they are rounded.
        std::vector<float> signs = normal({rows, 512}, 2).to_vector<float>();
        for (float& sign : signs) sign = sign < 0 ? -1 : 1;
        const Tensor x = Tensor::from({rows, 512}, signs).cpu(DType::bf16);
        const Context host({.device = Device::cpu()});
        const Tensor expected =
            OpsRunner(host, quantize_linears(host, graph, format.format)).run({x})[0];
        EXPECT_LT(relative_error(runner.run({x})[0].cpu(DType::f32), expected.cpu(DType::f32)),
                  1e-2);
      }
    }
  }
}

TEST(QuantisedOnAGpu, Fp8NeedsNoWorkspaceForFewRowsIfThereIsNone) {
  SKIP_WITHOUT_GPU();
  const Context own({.device = Device::cuda(), .workspace_limit = 256});
  Graph graph;
  const Value weight = graph.constant("w", normal({64, 512}, 1).cpu(DType::bf16));
  graph.output("y", graph.add(ops::Linear{}, {graph.input("x", DType::bf16, {20, 512}), weight}));
  const Plan plan = OpsRunner(own, quantize_linears(own, graph, Quantization::fp8)).setup_for({});
  EXPECT_EQ(plan.workspace_bytes(), 0);
}

TEST_P(Quantised, Int4TakesTheLargestGroupThatFitsAndElseInt8) {
  for (const auto& [columns, groups] :
       std::map<std::int64_t, std::int64_t>{{384, 3}, {576, 9}, {96, 3}}) {
    const auto weight = QuantizedWeight::of(context(), normal({4, columns}, 1), Quantization::int4);
    EXPECT_EQ(weight.scales.shape(), (Shape{4, groups}));
  }
  EXPECT_EQ(QuantizedWeight::of(context(), normal({4, 50}, 1), Quantization::int4).values.dtype(),
            DType::i8);
  EXPECT_ERROR(QuantizedWeight::of(context(), normal({4}, 1), Quantization::int8), Code::argument,
               "f32[4]", "matrix");
  EXPECT_ERROR(parse_quantization("int3"), Code::argument, "int3", "fp8, int8, int4");
}

TEST_P(Quantised, LlamaKeepsNoOriginalAndStaysNearIt) {
  LlamaConfig config{.dtype = DType::bf16,
                     .vocab_size = 64,
                     .hidden_size = 128,
                     .intermediate_size = 256,
                     .num_hidden_layers = 1,
                     .num_attention_heads = 2,
                     .num_key_value_heads = 1,
                     .head_dim = 64};
  const auto graph = [&] {
    return Llama(context(), config,
                 [](const std::string& name, const TensorDesc& desc) {
                   return normal(desc.shape, name.size(), desc.rank() == 1 ? 1 : 0);
                 })
        .graph();
  };
  const Tensor ids = Tensor::from<std::int64_t>({1, 5}, {3, 14, 15, 9, 26});
  const Graph plain = graph();
  const Tensor exact = OpsRunner(context(), plain).run({ids})[0];
  for (const auto& [format, error, bytes] : formats) {
    config.quantization = format;
    const Graph small = graph();
    EXPECT_LT(static_cast<double>(bytes_of(small)),
              (bytes / 2 + 0.08) * static_cast<double>(bytes_of(plain)));
    // Five products lie on the way, and bf16 rounds too.
    EXPECT_LT(relative_error(OpsRunner(context(), small).run({ids})[0], exact), 3 * error + 0.02)
        << to_string(format);
  }
}
INSTANTIATE_ON_EACH_DEVICE(Quantised);

}  // namespace
}  // namespace runner::models
