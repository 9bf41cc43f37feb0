#include "passes/flat.h"
#include "runner/fixtures.h"
#include "runner/quantize.h"

// What the passes make of a layer as Hugging Face writes it. The op harness checks the kernels.
namespace runner::test {
namespace {

constexpr DType dtype = DType::bf16;

/// A fused op is its name and its parts in brackets. Views are left out.
std::string outline(const std::vector<FlatNode>& nodes) {
  std::vector<std::string> words;
  for (const FlatNode& node : nodes) {
    if (node.entry == nullptr || node.entry->def.view) continue;
    words.push_back(node.parts.empty() ? node.op.name
                                       : text("{}[{}]", node.op.name, outline(node.parts)));
  }
  return join(words, " ");
}

class Layer {
 public:
  Value linear(const Value& input, const std::string& name, std::int64_t out) {
    const Tensor weight = random(host, dtype, {out, input.dim(-1).value()}, ++seed_, 0.1F);
    return graph.add(ops::Linear{}, {input, graph.constant(name + ".weight", weight)}, name);
  }

  Value heads(const Value& input, const std::string& name, std::int64_t count) {
    const Value split =
        graph.add(ops::Reshape{{"batch", "tokens", count, 64}}, {linear(input, name, count * 64)});
    return graph.add(ops::Transpose{1, 2}, {split});
  }

  /// Returns the key before it is turned.
  Value attention(const ops::Rope& query_rope = {}) {
    const Value positions = graph.input("positions", DType::i64, {"tokens"});
    const Value normed = graph.add(ops::RmsNorm{}, {x});
    const Value q = graph.add(query_rope, {heads(normed, "q_proj", 2), positions});
    Value k = heads(normed, "k_proj", 1);
    const Value v = heads(normed, "v_proj", 1);
    const Dims cache{"batch", 1, 16, 64};
    const auto kv =
        graph.add(ops::KvCacheWrite{},
                  {graph.state("keys", dtype, cache), graph.state("values", dtype, cache),
                   graph.add(ops::Rope{}, {k, positions}), v, positions},
                  "write", {"", ""});
    graph.output("mixed", graph.add(ops::Attention{}, {q, kv[0], kv[1]}));
    return k;
  }

  void mlp() {
    const Value normed = graph.add(ops::RmsNorm{}, {x});
    const Value gate = graph.add(ops::Silu{}, {linear(normed, "gate_proj", 256)});
    const Value inner = graph.add(ops::Mul{}, {gate, linear(normed, "up_proj", 256)});
    graph.output("y", graph.add(ops::Add{}, {x, linear(inner, "down_proj", 128)}));
  }

  /// With norms of the heads if `normed`, and with rope from tables.
  void exported_attention(bool normed) {
    const Dims table{"batch", 1, "tokens", 32};
    const Value cos = graph.input("cos", DType::f32, table);
    const Value sin = graph.input("sin", DType::f32, table);
    const auto turned = [&](const std::string& name, std::int64_t count) {
      Value own = heads(x, name, count);
      if (normed) own = graph.add(ops::RmsNorm{}, {own, graph.input(name + "_norm", dtype, {64})});
      return graph.add(ops::RotaryEmbedding{}, {own, cos, sin});
    };
    const Value q = turned("q_proj", 2);
    const Value k = turned("k_proj", 1);
    const Value v = heads(x, "v_proj", 1);
    const Dims cache{"batch", 1, 16, 64};
    const auto kv =
        graph.add(ops::KvCacheWrite{},
                  {graph.state("keys", dtype, cache), graph.state("values", dtype, cache), k, v,
                   graph.input("positions", DType::i64, {"tokens"})},
                  "write", {"", ""});
    graph.output("mixed", graph.add(ops::Attention{}, {q, kv[0], kv[1]}));
  }

  void mixture_of_experts() {
    const auto experts = [&](const Value& input, const Value& ids, std::int64_t out) {
      const Tensor weight = random(host, dtype, {4, out, input.dim(-1).value()}, ++seed_, 0.1F);
      return graph.add(ops::ExpertLinear{},
                       {input, graph.constant(text("w{}", seed_), weight), ids});
    };
    const Value normed = graph.add(ops::RmsNorm{}, {x, graph.input("norm", dtype, {128})});
    const Value rows = graph.add(ops::Reshape{{"batch*tokens", 128}}, {normed});
    const Value scores = graph.add(ops::Cast{DType::f32}, {linear(rows, "router", 4)});
    const auto top =
        graph.add(ops::Topk{2}, {graph.add(ops::Softmax{}, {scores})}, "top", {"", ""});
    const Value total = graph.add(ops::Sum{std::vector<std::int64_t>{-1}, true}, {top[0]});
    const Value shares = graph.add(ops::Cast{dtype}, {graph.add(ops::Div{}, {top[0], total})});
    const auto halves =
        graph.add(ops::Split{{32, 32}, -1}, {experts(rows, top[1], 64)}, "halves", {"", ""});
    const Value inner = graph.add(ops::Mul{}, {graph.add(ops::Silu{}, {halves[0]}), halves[1]});
    const Value each = graph.add(
        ops::Mul{}, {experts(inner, top[1], 128), graph.add(ops::Unsqueeze{-1}, {shares})});
    const Value sum = graph.add(ops::Sum{std::vector<std::int64_t>{1}}, {each});
    graph.output("y", graph.add(ops::Add{}, {x, graph.add(ops::Reshape{x.shape()}, {sum})}));
  }

  [[nodiscard]] std::string fused() const { return outline(after_passes(host, graph).nodes); }

  Context host{{.device = Device::cpu()}};
  Graph graph;
  Value x = graph.input("x", dtype, {"batch", "tokens", 128});

 private:
  std::uint64_t seed_ = 0;
};

class LayerFusions : public testing::Test, public Layer {};

TEST_F(LayerFusions, RopeFromTablesJoinsTheLinear) {
  exported_attention(false);
  EXPECT_EQ(fused(),
            "fused_qkv[linear rope_cache_write[rotary_embedding rotary_embedding kv_cache_write]] "
            "attention");
}

TEST_F(LayerFusions, TheNormsOfHeadsJoinTheCacheWrite) {
  exported_attention(true);
  EXPECT_EQ(fused(),
            "linear rope_cache_write[rms_norm rms_norm rope_cache_write[rotary_embedding "
            "rotary_embedding kv_cache_write]] attention");
}

TEST_F(LayerFusions, AMixtureOfExpertsIsThreeOps) {
  mixture_of_experts();
  EXPECT_EQ(
      fused(),
      "router[rms_norm router[linear routing[cast softmax topk sum div cast]]] "
      "fused_experts[expert_linear gated[silu mul]] fused_experts[expert_linear mul sum add]");
}

TEST_F(LayerFusions, AnFp8SiblingOfAnOddWidthStaysApart) {
  for (const std::int64_t width : {16, 1, 32})
    graph.output(text("y{}", width), linear(x, text("l{}", width), width));
  graph = quantize_linears(host, graph, Quantization::fp8);
  EXPECT_EQ(fused(), "quantize scaled_linear scaled_linear");
}

TEST_F(LayerFusions, QuantisedSiblingsAreJoinedAsTheyAre) {
  mlp();
  const Graph plain = graph;
  graph = quantize_linears(host, plain, Quantization::int4);
  EXPECT_THAT(
      fused(),
      testing::StartsWith(
          "fused_linear[rms_norm fused_linear[dequantize fused_linear[linear gated[silu mul]]]] "));
  graph = quantize_linears(host, plain, Quantization::fp8);
  EXPECT_EQ(fused(),
            "fused_linear[rms_norm fused_linear[fused_linear[quantize scaled_linear] gated[silu "
            "mul]]] fused_linear[quantize scaled_linear add]");
}

TEST_F(LayerFusions, MakeOneOpOfTheWayToAttention) {
  attention();
  EXPECT_EQ(
      fused(),
      "fused_qkv[rms_norm fused_qkv[linear rope_cache_write[rope rope kv_cache_write]]] attention");
}

TEST_F(LayerFusions, LeaveAQueryThatTurnsDifferently) {
  attention({.theta = 500});
  EXPECT_EQ(fused(),
            "fused_linear[rms_norm linear] rope rope_cache_write[rope kv_cache_write] attention");
}

TEST_F(LayerFusions, KeepAProductWhoseColumnsAreAlsoRead) {
  graph.output("key", attention());
  EXPECT_EQ(fused(),
            "fused_linear[rms_norm linear] rope_cache_write[rope rope kv_cache_write] attention");
}

TEST_F(LayerFusions, TakeAPagedWriteOnlyOfAllTheTokens) {
  for (const bool cut : {false, true}) {
    graph = Graph();
    Value key = graph.add(ops::Rope{}, {graph.input("key", dtype, {1, 2, "tokens", 8})});
    key = graph.add(ops::Transpose{0, 1}, {graph.add(ops::Select{0, 0}, {key})});
    // The last eight, which are all of them at small sizes.
    if (cut) key = graph.add(ops::Slice{.dim = 0, .start = -8}, {key});
    const Dims pool{4, 16, 2, 8};
    graph.add(
        ops::PagedKvWrite{},
        {graph.state("keys", dtype, pool), graph.state("values", dtype, pool), key,
         graph.input("value", dtype, key.shape()), graph.input("slots", DType::i32, {key.dim(0)})},
        "write", {"", ""});
    EXPECT_EQ(fused(), cut ? "rope paged_kv_write" : "rope_cache_write[rope paged_kv_write]");
  }
}

TEST_F(LayerFusions, MakeTwoOpsOfAGatedMlp) {
  mlp();
  EXPECT_EQ(fused(),
            "fused_linear[rms_norm fused_linear[linear gated[silu mul]]] fused_linear[linear add]");
}

TEST_F(LayerFusions, GiveASumAndItsNorm) {
  const Value sum = graph.add(ops::Add{}, {x, graph.input("other", dtype, {"tokens", 128})});
  graph.output("normed", graph.add(ops::LayerNorm{}, {sum}));
  graph.output("sum", sum);
  EXPECT_EQ(fused(), "add_layer_norm[add layer_norm]");
}

TEST_F(LayerFusions, TakeAMatmulsBiasAndActivation) {
  const Value product = graph.add(ops::Matmul{}, {x, graph.input("w", dtype, {128, 8})});
  const Value biased = graph.add(ops::Add{}, {graph.input("b", dtype, {8}), product});
  graph.output("y", graph.add(ops::Relu{}, {biased}));
  EXPECT_EQ(fused(), "fused_matmul[matmul add relu]");
}

TEST_F(LayerFusions, LeaveASiblingThatHasAnEpilogue) {
  graph.output("a", graph.add(ops::Relu{}, {linear(x, "first", 8)}));
  graph.output("b", linear(x, "second", 8));
  EXPECT_EQ(fused(), "fused_linear[linear relu] linear");
}

TEST_F(LayerFusions, NameMergedSiblingsForTheProbes) {
  attention();
  const Plan plan = OpsRunner(host, graph).setup_for({{"batch", 1}, {"tokens", 3}});
  EXPECT_THAT(plan.kernels().at(1).fused, ElementsAre("q_proj", "k_proj", "v_proj"));
  const Messages messages;
  const OpsRunner runner(Context({.device = Device::cpu(),
                                  .log_callback = messages.callback(),
                                  .force = {{"v_*", "cpu.linear"}}}),
                         graph);
  EXPECT_THAT(messages.lines(), testing::IsEmpty());
}

TEST_F(LayerFusions, NeverFoldQuantisedWeightsBack) {
  graph.output("y", linear(x, "only", 8));
  graph = quantize_linears(host, graph, Quantization::int4);
  EXPECT_EQ(fused(), "fused_linear[dequantize linear]");
}

class FusedLayer : public OnEachDevice, public Layer {
 protected:
  TensorList run(Options options, std::int64_t tokens, const Graph& own) const {
    options.device = device();
    const OpsRunner runner(Context(options), own);
    TensorMap given =
        runner.random_tensors(runner.setup_for({{"batch", 1}, {"tokens", tokens}}), 3);
    return runner.run({given.at("x"), given.at("positions")},
                      {given.at("keys"), given.at("values")});
  }
};

TEST_P(FusedLayer, KeepsItsBitsUnderEveryProbe) {
  attention();
  mlp();
  for (const Quantization format : {Quantization::none, Quantization::int4, Quantization::fp8}) {
    const Graph own = quantize_linears(host, graph, format);
    for (const std::int64_t tokens : {1, 12}) {
      const TempDir dumps;
      const TensorList plain = run({}, tokens, own);
      const TensorList probed =
          run({.overflow = Overflow::stop, .dump = dumps.path(), .verify = true, .guard = true},
              tokens, own);
      for (const char* name : {"mixed", "y"})
        EXPECT_TRUE(bits_of(plain.at(name)) == bits_of(probed.at(name))) << name;
    }
  }
}

TEST_P(FusedLayer, NamesAnOverflowOnItsWayIntoACache) {
  const Value positions = graph.input("positions", DType::i64, {"tokens"});
  const Tensor weight = random(host, dtype, {192, 128}, 1);
  // In the value's rows, which only the cache gets.
  static_cast<std::uint16_t*>(weight.data())[150 * 128] = 0x7F80;
  Value all = graph.add(ops::Linear{}, {x, graph.constant("weight", weight)}, "qkv");
  all =
      graph.add(ops::Transpose{1, 2}, {graph.add(ops::Reshape{{"batch", "tokens", 3, 64}}, {all})});
  const auto qkv = graph.add(ops::Split{{1, 1, 1}, 1}, {all}, "split", {"q", "k", "v"});
  const Value q = graph.add(ops::Rope{}, {qkv[0], positions});
  const Dims cache{"batch", 1, 16, 64};
  graph.add(ops::KvCacheWrite{},
            {graph.state("keys", dtype, cache), graph.state("values", dtype, cache),
             graph.add(ops::Rope{}, {qkv[1], positions}), qkv[2], positions},
            "write", {"", ""});
  graph.output("query", q);
  EXPECT_ERROR(run({.overflow = Overflow::stop}, 1, graph), Code::probe, "qkv (", "Inf");
}
INSTANTIATE_ON_EACH_DEVICE(FusedLayer);

}  // namespace
}  // namespace runner::test
