#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "runner/runner.h"
#include "src/base/format.h"
#include "support/support.h"

namespace runner {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr double infinity = std::numeric_limits<double>::infinity();

const std::string sample = R"({
  "format": 1,
  "name": "sample",
  "inputs": [{"name": "x", "dtype": "f32", "shape": ["n", 2]}],
  "constants": [{"name": "scale", "dtype": "f32", "shape": [2], "value": [2, -3]}],
  "nodes": [
    {"name": "times", "op": "mul", "inputs": ["x", "scale"], "outputs": ["h"]},
    {"name": "plus", "op": "add", "params": {"alpha": 2}, "inputs": ["h", 0.5], "outputs": ["y"]}
  ],
  "outputs": ["y"]
})";

std::string replaced(std::string json, std::string_view from, std::string_view to) {
  EXPECT_THAT(json, HasSubstr(from));
  for (auto at = json.find(from); at != std::string::npos; at = json.find(from, at + to.size())) {
    json.replace(at, from.size(), to);
  }
  return json;
}

/// One parameter of each type.
struct Everything {
  static constexpr std::string_view name = "acme.everything";
  bool flag = false;
  std::int64_t count = 0;
  double real = 0;
  std::string word;
  DType dtype = DType::f32;
  Dim size;
  std::vector<std::int64_t> list;
  Dims sizes;
  std::optional<double> maybe = 1;
  void fields(auto&& field) {
    field("flag", flag);
    field("count", count);
    field("real", real);
    field("word", word);
    field("dtype", dtype);
    field("size", size);
    field("list", list);
    field("sizes", sizes);
    field("maybe", maybe);
  }
};

class GraphFile : public testing::Test {
 protected:
  Context& context() { return context_; }
  [[nodiscard]] Graph parse(const std::string& json) const {
    return graph_from_json(context_, json);
  }
  [[nodiscard]] Graph edited(std::string_view from, std::string_view to) const {
    return parse(replaced(sample, from, to));
  }
  [[nodiscard]] std::vector<float> run(const Graph& graph) const {
    return OpsRunner(context_, graph)
        .run({Tensor::from<float>({1, 2}, {1, 2})})[0]
        .to_vector<float>();
  }
  Graph round_trip(const Graph& graph) {
    const test::TempDir folder;
    save_graph(folder / "g.json", graph);
    save_safetensors(folder / "w", graph.constants());
    Graph loaded =
        load_graph(context_, folder / "g.json", load_safetensors(context_, folder / "w"));
    EXPECT_TRUE(loaded == graph) << graph_to_json(graph);
    EXPECT_EQ(graph_to_json(loaded), graph_to_json(graph));
    return loaded;
  }

 private:
  Context context_{{.device = Device::cpu()}};
};

TEST_F(GraphFile, RunsAsWritten) { EXPECT_THAT(run(parse(sample)), ElementsAre(3, -5)); }

TEST_F(GraphFile, TakesWhatEditorsAndPeopleWrite) {
  for (const std::string& json :
       {"\xEF\xBB\xBF" + sample, replaced(sample, "\n", "\r\n"),
        replaced(sample, "\n", " // note\n /* and\n more */"), replaced(sample, "f32", "Float32"),
        replaced(sample, R"("n", 2)", R"("n", 2.0)")}) {
    EXPECT_TRUE(parse(json) == parse(sample)) << json;
  }
  EXPECT_EQ(edited("sample", "\u00e9\U0001F600").name(), "\u00e9\U0001F600");
}

TEST_F(GraphFile, AsksForUtf8) {
  std::string little;
  std::string big;
  for (const char letter : sample) {
    little += {letter, '\0'};
    big += {'\0', letter};
  }
  for (const std::string& json : {"\xFF\xFE" + little, "\xFE\xFF" + big, little, big}) {
    EXPECT_ERROR(parse(json), Code::format, "UTF-16", "save it as UTF-8");
  }
  EXPECT_ERROR(edited("sample", "caf\xE9"), Code::format, "line 3", "0xe9", "save it as UTF-8");
}

TEST_F(GraphFile, TakesNodesInAnyOrderAndInShort) {
  const Graph graph = parse(R"({"outputs": [{"name": "result", "value": "floor"}], "format": 1,
    "nodes": [{"name": "floor", "op": "maximum", "inputs": ["normed", "-inf"]},
              {"op": "layer_norm", "params": {"eps": 0}, "inputs": ["x", null, "b"], "outputs": ["normed"]}],
    "constants": [{"name": "b", "dtype": "f32", "shape": [2], "value": 10}],
    "inputs": [{"name": "x", "dtype": "f32", "shape": [1, 2]}]})");
  EXPECT_THAT(run(graph), ElementsAre(9, 11));
  EXPECT_EQ(graph.outputs()[0].name, "result");
}

TEST_F(GraphFile, ReadsInlineValuesByShapeAndType) {
  const auto constant = [&](std::string_view dtype, std::string_view value) {
    return parse(
               text(
                   R"({{"format": 1, "constants": [{{"name": "c", "dtype": "{}", "shape": [2, 2], "value": {}}}]}})",
                   dtype, value))
        .constants()
        .at("c");
  };
  EXPECT_THAT(constant("bf16", R"([[1, 2], [3, "-inf"]])").to_vector<float>(),
              ElementsAre(1, 2, 3, -infinity));
  EXPECT_THAT(constant("bool", "[true, false, 0, 1]").to_vector<float>(), ElementsAre(1, 0, 0, 1));
  EXPECT_EQ(constant("i64", "9007199254740993").to_vector<std::int64_t>()[3], 9007199254740993);
  EXPECT_ERROR(constant("f32", "[1]"), Code::shape, "constant 'c'", "list of 1");
  EXPECT_ERROR(constant("f32", "[[1, 2, 3], [4]]"), Code::shape, "list of 3");
  EXPECT_ERROR(constant("i8", "128"), Code::dtype, "128");
  EXPECT_ERROR(constant("i32", "1.5"), Code::format, "integer");
  EXPECT_ERROR(constant("f16", "70000"), Code::dtype, "70000");
  EXPECT_ERROR(constant("f32", "1e300"), Code::dtype, "does not fit");
}

TEST_F(GraphFile, KeepsIntegersBeyondTheDoublesExact) {
  const Graph graph = parse(R"({"format": 1, "outputs": ["y"], "nodes": [
    {"name": "x", "op": "full", "inputs": [],
     "params": {"size": [1], "fill_value": 9007199254740993, "dtype": "i64"}},
    {"name": "y", "op": "pad", "inputs": ["x"],
     "params": {"pad": [0, 1], "value": -9223372036854775807}}]})");
  EXPECT_THAT(OpsRunner(context(), round_trip(graph)).run({})[0].to_vector<std::int64_t>(),
              ElementsAre(9007199254740993, -9223372036854775807));
}

TEST_F(GraphFile, LimitsWhatASmallFileCanFill) {
  std::string constants;
  for (int i = 0; i < 1000; ++i) {
    constants += text(R"({}{{"name": "c{}", "dtype": "u8", "shape": [4096, 4096], "value": 1}})",
                      i == 0 ? "" : ",", i);
  }
  EXPECT_ERROR(parse(R"({"format": 1, "constants": [)" + constants + "]}"), Code::limit, "'c4'",
               "67108864 elements");
}

TEST_F(GraphFile, FetchesChecksAndConvertsWeights) {
  const std::string json = replaced(sample, R"("value": [2, -3])", R"("key": "stored")");
  const Tensor weight = Tensor::from<float>({2}, {2, -3});
  const auto with = [&](const TensorMap& weights, std::optional<DType> dtype = {}) {
    return graph_from_json(context(), json, weights, dtype);
  };
  EXPECT_THAT(run(with({{"stored", weight}})), ElementsAre(3, -5));
  EXPECT_EQ(with({{"stored", weight}}, DType::f16).outputs()[0].type.dtype, DType::f16);
  EXPECT_ERROR(with({}), Code::argument, "line 5", "constant 'scale'", "no weights");
  EXPECT_ERROR(with({{"stared", weight}}), Code::argument, "did you mean 'stared'");
  EXPECT_ERROR(with({{"stored", weight.cpu(DType::f16)}}), Code::dtype, "f32[2]", "f16[2]");
  EXPECT_ERROR(with({{"stored", Tensor::from<float>({1}, {1})}}), Code::shape, "f32[1]");
  EXPECT_ERROR(with({{"stored", weight}}, DType::i32), Code::argument, "i32");

  std::vector<std::string> asked;
  graph_from_json(context(), json, [&](const std::string& name, const TensorDesc& desc) {
    asked.push_back(text("{} {}", name, desc));
    return weight.cpu(desc.dtype);
  });
  EXPECT_THAT(asked, ElementsAre("stored f32[2]"));
}

TEST_F(GraphFile, KeepsAMasksNumberFiniteInAnotherType) {
  constexpr std::string_view json = R"({"format": 1,
    "inputs": [{"name": "x", "dtype": "f32", "shape": [1]}],
    "constants": [{"name": "c", "dtype": "f32", "shape": [1], "value": -3.4028235e38}],
    "nodes": [{"name": "a", "op": "minimum", "inputs": ["x", -3.4028234663852886e38]},
              {"name": "b", "op": "full", "inputs": [],
               "params": {"size": [1], "fill_value": -3.3895313892515355e38, "dtype": "f32"}},
              {"name": "d", "op": "minimum", "inputs": ["x", "-inf"]},
              {"name": "y", "op": "concat", "inputs": ["a", "b", "c", "d"]}],
    "outputs": ["y"]})";
  for (const auto& [dtype, least] :
       {std::pair(DType::f16, -65504.F), {DType::bf16, -0x1.fep127F}}) {
    const OpsRunner runner(context(), graph_from_json(context(), json, TensorMap{}, dtype));
    EXPECT_THAT(runner.run({context().zeros(dtype, {1})})[0].to_vector<float>(),
                ElementsAre(least, least, least, -infinity));
  }
}

TEST_F(GraphFile, SaysWhereAndWhatIsWrong) {
  EXPECT_ERROR(edited(R"("mul")", R"("mull")"), Code::graph, "line 7", "node 'times'", "'mul'?");
  EXPECT_ERROR(edited("alpha", "alpah"), Code::graph, "line 8", "node 'plus'", "'alpha'?");
  EXPECT_ERROR(edited("params", "parms"), Code::format, "line 8", "node 'plus'", "'params'?");
  EXPECT_ERROR(edited("constants", "constant"), Code::format, "line 5", "'constants'?");
  EXPECT_ERROR(edited(R"("x", "scale")", R"("x", "scal")"), Code::graph, "line 7", "'scale'?");
  EXPECT_ERROR(edited("[\"y\"]\n", "[\"yy\"]\n"), Code::graph, "line 10", "'y'?");
  EXPECT_ERROR(edited(R"("alpha": 2)", R"("alpha": "2")"), Code::format, "'alpha'", "a number");
  EXPECT_ERROR(edited(R"("alpha": 2)", R"("alpha": 2, "alpha": 3)"), Code::format, "line 8",
               "twice");
  EXPECT_ERROR(edited("0.5", "[0.5]"), Code::format, "node 'plus'", "a name, a number or null");
  EXPECT_ERROR(edited("0.5", "0.5,"), Code::format, "line 8", "no comma");
  EXPECT_ERROR(edited("0.5", "-Infinity"), Code::format, "line 8", "needs quotes");
  EXPECT_ERROR(edited("0.5", "1e999"), Code::format, "line 8", "1e999");
  EXPECT_ERROR(edited(R"("op": "mul", )", ""), Code::format, "node 'times' lacks the key 'op'");
  EXPECT_ERROR(edited("f32", "f33"), Code::dtype, "line 4", "input 'x'", "f33");
  EXPECT_ERROR(edited(R"("n", 2)", "-1, 2"), Code::shape, "line 4", "negative");
  EXPECT_ERROR(edited("[2], ", R"(["n"], )"), Code::shape, "line 5", "all numbers");
  EXPECT_ERROR(edited(R"(["h"])", R"(["y"])"), Code::graph,
               "'y' is already an output of node 'times'");
  EXPECT_ERROR(edited(R"(["h"])", R"(["x"])"), Code::graph, "'x' is already declared");
  EXPECT_ERROR(edited("plus", "times"), Code::graph, "line 8", "twice");
  EXPECT_ERROR(edited(R"("x", "scale")", R"("y", "scale")"), Code::graph,
               "cycle: node 'times' needs node 'plus' needs node 'times'");
  EXPECT_ERROR(edited(R"("format": 1)", R"("format": 2)"), Code::unsupported, "format 2");
  EXPECT_ERROR(edited(R"("format": 1,)", ""), Code::format, R"("format": 1)");
  EXPECT_ERROR(parse(sample + std::string("\0}", 2)), Code::format, "zero byte");
  EXPECT_ERROR(parse("[]"), Code::format, "must be an object");
  for (std::size_t size = 0; size < sample.size(); ++size) {
    EXPECT_ERROR(parse(sample.substr(0, size)), Code::format, size == 0 ? "empty" : "line");
  }
}

/// Graph `g0` calls `g1`, and so on; the last does what `last` says.
std::string nested(int depth, const std::string& last = R"("op": "neg")") {
  const auto body = [](const std::string& op) {
    return text(R"("inputs": [{{"name": "x", "dtype": "f32", "shape": [1, 2]}}],
                   "nodes": [{{"name": "y", {}, "inputs": ["x"]}}], "outputs": ["y"])",
                op);
  };
  const auto call = [](int level) {
    return text(R"("op": "call", "params": {{"graph": "g{}"}})", level);
  };
  std::vector<std::string> graphs;
  graphs.reserve(depth);
  for (int i = 0; i < depth; ++i) {
    graphs.push_back(text(R"("g{}": {{{}}})", i, body(i + 1 < depth ? call(i + 1) : last)));
  }
  return text(R"({{"format": 1, {}, "graphs": {{{}}}}})", body(call(0)), join(graphs));
}

TEST_F(GraphFile, NestsGraphsUpToTheLimit) {
  EXPECT_THAT(run(round_trip(parse(nested(64)))), ElementsAre(-1, -2));
  EXPECT_ERROR(parse(nested(65)), Code::limit, "64");
  EXPECT_ERROR(parse(nested(5000)), Code::limit, "64");
  EXPECT_ERROR(parse(nested(2, R"("op": "call", "params": {"graph": "g0"})")), Code::graph,
               "cycle: graph 'g0' calls 'g1' calls 'g0'");
  EXPECT_ERROR(parse(nested(1, R"("op": "call", "params": {"graph": "go"})")), Code::graph,
               "'g0'?");
  EXPECT_ERROR(edited(R"("format": 1,)", R"("format": 1, "graphs": {"idle": {"outputs": ["z"]}},)"),
               Code::graph, "unknown name 'z'");
}

TEST_F(GraphFile, RefusesWhatExceedsALimit) {
  EXPECT_ERROR(edited(R"("n", 2)", "1, 1, 1, 1, 1, 1, 1, 1, 1"), Code::limit, "rank 8");
  EXPECT_ERROR(edited("[2], ", "[4294967296, 4294967296], "), Code::limit, "constant 'scale'");
  EXPECT_ERROR(parse(std::string(1'000'000, '[')), Code::limit, "nested");
  std::string nodes = "0";
  for (int i = 0; i < 1'000'000; ++i) nodes += ",0";
  EXPECT_ERROR(parse(R"({"format": 1, "nodes": [)" + nodes + "]}"), Code::limit, "1000000");
  const test::TempDir folder;
  std::filesystem::resize_file(folder.write("big.json", "{"), (256U << 20U) + 1);
  EXPECT_ERROR(load_graph(context(), folder / "big.json"), Code::limit, "big.json", "256 MiB");
  EXPECT_ERROR(load_graph(context(), folder.path()), Code::io, "directory");
}

TEST_F(GraphFile, CountsNoItemsInStringsOrComments) {
  const std::string items = "[" + std::string(2'000'000, ',');
  const std::string json = text(R"({{"format": 1, /* {0} */ "name": "\"{0}", // {0}
      "inputs": [{{"name": "x", "dtype": "f16", "shape": [3]}}], "outputs": ["x"]}})",
                                items);
  EXPECT_TRUE(parse(json).name() == '"' + items);
}

TEST_F(GraphFile, OrdersALongChainThatIsWrittenBackwards) {
  std::vector<std::string> nodes;
  for (int i = 100'000; i > 0; --i) {
    nodes.push_back(text(R"({{"name": "v{}", "op": "neg", "inputs": ["v{}"]}})", i, i - 1));
  }
  const std::string json = text(R"({{"format": 1, "nodes": [{}], "outputs": ["v100000"],
      "inputs": [{{"name": "v0", "dtype": "f16", "shape": [3]}}]}})",
                                join(nodes));
  EXPECT_EQ(to_string(parse(json).outputs()[0].type), "f16[3]");
  EXPECT_ERROR(parse(replaced(json, R"(["v0"])", R"(["v100000"])")), Code::graph, "cycle",
               "99988 more");
}

TEST_F(GraphFile, SavesEachNodeOnOneLine) {
  EXPECT_THAT(graph_to_json(parse(sample)), HasSubstr(R"(
  "nodes": [
    {"name":"times","op":"mul","inputs":["x","scale"],"outputs":["h"]},
    {"name":"plus","op":"add","params":{"alpha":2.0},"inputs":["h",0.5],"outputs":["y"]}
  ],
)"));
}

TEST_F(GraphFile, KeepsEveryKindOfParameterOperandAndName) {
  context().register_op(define_op<Everything>(
      {.infer = [](const Inference& node) { return std::vector{node.input(0)}; }}));
  Graph graph("odd \"name\"\n", context());
  Value x = graph.input("-inf", DType::f32, {"a", "min(a*2, 7)"});
  const Value state = graph.state("tab\t/\\\u00e9", DType::i32, {});
  for (const double real : {0.1, -0.0, 1e300, 5e-324, infinity, -infinity, std::nan("")}) {
    const Everything op{true,     INT64_MIN, real,     "inf", DType::boolean,
                        "a//2+1", {-1, 2},   {3, "a"}, {}};
    x = graph.add(op, {x, real, {}, true, INT64_MAX, 2, 2.0, state});
  }
  x = graph.add(Op("acme.everything"), {x});
  graph.output("y", graph.add(Op("add", {{"alpha", 2.0}}), {x, -infinity}));
  graph.output("again", x);
  graph.output("-inf", state);
  round_trip(graph);
  EXPECT_ERROR(graph_from_json(Context({.device = Device::cpu()}), graph_to_json(graph)),
               Code::graph, "unknown op 'acme.everything'");
}

TEST_F(GraphFile, KeepsDifferentGraphsAndWeightsOfOneName) {
  const auto layer = [](float factor) {
    Graph graph("layer");
    const Value x = graph.input("x", DType::f32, {1, 2});
    graph.output(
        "y", graph.add(ops::Mul{}, {x, graph.constant("w", Tensor::from<float>({}, {factor}))}));
    return graph;
  };
  Graph graph("layer");
  Value x = graph.input("x", DType::f32, {1, 2});
  const Graph shared = layer(2);
  for (const Graph& callee : {shared, layer(3), shared, layer(5)}) x = graph.call(callee, {x})[0];
  graph.output("y", x);
  const Graph loaded = round_trip(graph);
  EXPECT_THAT(run(loaded), ElementsAre(60, 120));
  EXPECT_EQ(loaded.constants().size(), 3);
}

}  // namespace
}  // namespace runner
