#include "models/synthetic.h"
#include "runner/models/decoder.h"
#include "runner/runner.h"
#include "tools/command.h"

namespace runner {
namespace {

using test::Command;
using test::Outcome;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

const std::string block = "configs/transformer_block.json";

/// total += x * w, and y is the new total's negative.
const std::string accumulator = R"({"format": 1,
  "inputs": [{"name": "x", "dtype": "f32", "shape": ["n"]}],
  "states": [{"name": "total", "dtype": "f32", "shape": ["n"]}],
  "constants": [{"name": "w", "dtype": "f32", "shape": [1]}],
  "nodes": [{"name": "scaled", "op": "mul", "inputs": ["x", "w"]},
            {"name": "sum", "op": "add", "inputs": ["total", "scaled"]},
            {"name": "next", "op": "copy_", "inputs": ["total", "sum"]},
            {"name": "y", "op": "neg", "inputs": ["next"]}],
  "outputs": ["y"]})";

void write_accumulator(const test::TempDir& folder) {
  folder.write("g.json", accumulator);
  save_safetensors(folder / "w.safetensors", {{"w", Tensor::from<float>({1}, {300})}});
  save_safetensors(folder / "in.safetensors", {{"x", Tensor::from<float>({2}, {1, 1000})},
                                               {"total", Tensor::from<float>({2}, {10, 20})}});
}

void write_tiny_llama(const test::TempDir& folder) {
  test::write_config(folder, "qwen2");
  const auto config = models::read_llama_config(folder.path());
  save_safetensors(folder / "model.safetensors", test::synthetic_checkpoint<models::Llama>(config));
}

class CommandOnDevice : public test::OnEachDevice {
 protected:
  Outcome expect(int status, const std::string& arguments) const {
    return command_.expect(status, text("{} --device {}", arguments, device()));
  }
  [[nodiscard]] const test::TempDir& folder() const { return command_.folder; }

 private:
  Command command_;
};
INSTANTIATE_ON_EACH_DEVICE(CommandOnDevice);

TEST_P(CommandOnDevice, BenchTakesTheNodesOfAModuleByItsName) {
  folder().write("g.json", R"({"format": 1, "outputs": ["layer.0.act"],
    "inputs": [{"name": "x", "dtype": "f32", "shape": [4]}],
    "nodes": [{"op": "tanh", "name": "layer.0.act", "inputs": ["x"]}]})");
  EXPECT_THAT(expect(0, "bench g.json --choices layer.0").out, HasSubstr("layer.0.act"));
}

TEST_P(CommandOnDevice, BenchSetsTheChoicesOfANodeSideBySide) {
  const std::string graph =
      text("'{}' --dim batch=1,size=6", test::source_dir() / "configs/conv_block.json");
  expect(0, "run " + graph + " --random 1 --check");
  const JsonField nodes = expect(0, "bench " + graph + " --choices conv --json").field("nodes");
  ASSERT_EQ(nodes.array("nodes").size(), 1);
  const auto choices = nodes.array("nodes")[0].at("choices", "the node").array("choices");
  EXPECT_GE(choices.size(), device().is_cuda() ? 5 : 1);
  for (const JsonField& choice : choices) {
    EXPECT_GT(choice.at("ms", "a choice").number("ms"), 0);
    EXPECT_LT(choice.at("error", "a choice").number("error"), 2e-3);
  }
  EXPECT_THAT(expect(2, "bench " + graph + " --choices none").err, HasSubstr("no kernel node"));
}

TEST_P(CommandOnDevice, TheExampleGraphsPassTheirCheck) {
  const Outcome outcome = expect(0, "run " + block + " --dim tokens=5 --random 1 --check --json");
  const double error =
      outcome.field("outputs").array("outputs")[0].at("error", "y").number("error");
  EXPECT_GT(error, 1e-4) << "bf16 was compared with itself";
  EXPECT_LT(error, 1e-2);
  expect(0, "run configs/mlp.json --dim tokens=2 --random 1 --check --dtype f32");
}

TEST_P(CommandOnDevice, RunTakesAndGivesTensorsByName) {
  write_accumulator(folder());
  const std::string run = "run g.json --weights w.safetensors --inputs in.safetensors --check";
  expect(0, run + " --out out.safetensors");
  const SafetensorsFile out(folder() / "out.safetensors");
  EXPECT_THAT(out.at("y").to_vector<float>(), ElementsAre(-310, -300020));
  EXPECT_THAT(out.at("total").to_vector<float>(), ElementsAre(310, 300020));

  EXPECT_THAT(expect(1, run + " --dtype f16").out, HasSubstr("FAILED")) << "300020 overflows f16";
  expect(0, run + " --dtype bf16");
  expect(1, run + " --dtype bf16 --tolerance 1e-6");
}

TEST_P(CommandOnDevice, RandomTensorsFollowTheSeed) {
  write_accumulator(folder());
  const auto with_seed = [&](int seed) {
    return expect(0, text("run g.json --dim n=4 --random {}", seed)).out;
  };
  EXPECT_EQ(with_seed(0), with_seed(0));
  EXPECT_NE(with_seed(0), with_seed(1));
}

TEST_P(CommandOnDevice, GenerateGivesTheLibrarysTokens) {
  write_tiny_llama(folder());
  const models::Llama model(Context({.device = device()}), folder().path());
  const auto ids = models::generate(model, {{3, 14, 15}, {9}}, {.max_new_tokens = 5});
  const Outcome outcome = expect(0, "generate . --ids 3,14,15 --ids '[9]' --max-new 5");
  EXPECT_EQ(outcome.out, text("{}\n{}\n", join(ids[0], ","), join(ids[1], ",")));
  EXPECT_THAT(outcome.err, HasSubstr("tokens/s"));
  EXPECT_THAT(expect(2, "generate . --ids 1,40").err, HasSubstr("token id 40"));

  const auto drawn =
      models::generate(model, {{9}}, {.max_new_tokens = 5, .sampling = {2, 20, 0.75F, 7}})[0];
  EXPECT_NE(drawn, ids[1]);
  EXPECT_EQ(
      expect(0, "generate . --ids 9 --max-new 5 --temperature 2 --top-k 20 --top-p 0.75 --seed 7")
          .out,
      join(drawn, ",") + "\n");
  EXPECT_THAT(expect(2, "generate . --ids 9 --top-p 2").err, HasSubstr("top_p is 2"));
}

TEST_P(CommandOnDevice, SmolLm2GivesTheSameTokensAsTransformers) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "too slow under sanitizers";
#endif
  const std::string name = "SmolLM2-135M-Instruct";
  const auto model = test::downloaded_model(name);
  if (!model) GTEST_SKIP() << "needs " << name << ", which `make test` downloads";
  const auto expected = test::integers(test::recorded(name, "new_ids"));
  ASSERT_EQ(expected.size(), 32);
  const std::string prompt = join(test::integers(test::recorded(name, "ids")), ",");
  EXPECT_EQ(expect(0, text("generate '{}' --ids {} --max-new 32 --dtype f32", *model, prompt)).out,
            join(expected, ",") + "\n");
}

TEST_P(CommandOnDevice, FoldersRunWithOrWithoutWeights) {
  write_tiny_llama(folder());
  save_safetensors(folder() / "in",
                   {{"input_ids", Tensor::from<std::int32_t>({1, 3}, {1, 2, 0})},
                    {"attention_mask", Tensor::from<std::int64_t>({1, 3}, {1, 1, 0})}});
  EXPECT_THAT(expect(0, "run . --inputs in --check").out, HasSubstr("f32[1, 3, 40]"));
  expect(0, "run . --step --dim batch=2,tokens=3,slots=8 --random 1 --check");

  std::filesystem::remove(folder() / "model.safetensors");
  test::write_config(folder(), "bert");
  std::filesystem::create_directory(folder() / "export");
  std::filesystem::copy(folder() / "config.json", folder() / "export/graph.json");
  EXPECT_THAT(expect(2, "run export").err, HasSubstr("give export/graph.json --weights"));
  EXPECT_THAT(expect(2, "run config.json").err, HasSubstr("give the folder"));
  EXPECT_THAT(expect(2, "run . --inputs in").err, HasSubstr("no model.safetensors"));
  EXPECT_THAT(expect(0, "run . --inputs in --random 1 --dtype f16 --check").out,
              HasSubstr("last_hidden_state  f16[1, 3, 64]"));
  EXPECT_THAT(expect(0, "plan . --inputs in").out, HasSubstr("mask_lengths"));
}

TEST_P(CommandOnDevice, PlanNeedsNoWeightsAndListsASoundPlacement) {
  const Outcome outcome = expect(0, "plan " + block + " --dim tokens=16 --json");
  std::vector<mem::Buffer> buffers;
  mem::Solution solution{.offsets = {},
                         .height = outcome.field("workspace_bytes").integer("height")};
  const JsonField listed = outcome.field("buffers");
  for (const JsonField& buffer : listed.array("buffers")) {
    const auto get = [&](const char* key) { return buffer.at(key, "a buffer").integer(key); };
    EXPECT_NE(buffer.at("name", "a buffer").string("name"), "");
    buffers.push_back({get("lower"), get("upper"), get("size")});
    solution.offsets.push_back(get("offset"));
  }
  EXPECT_GT(buffers.size(), 4);
  EXPECT_EQ(mem::validate(buffers, solution), std::nullopt);
  EXPECT_LE(outcome.field("lower_bound_bytes").integer("bound"), solution.height);
  EXPECT_THAT(outcome.field("kernels").dump(), HasSubstr("attn/qkv"));
}

TEST_P(CommandOnDevice, BenchTimesEachKernelOfAStep) {
  write_tiny_llama(folder());
  const Outcome outcome = expect(0, "bench . --step --random 1 --json");
  EXPECT_GT(outcome.field("ms").number("ms"), 0);
  EXPECT_EQ(outcome.field("kernels").array("kernels").size(),
            expect(0, "plan . --step --json").field("kernels").array("kernels").size());
  EXPECT_THAT(expect(0, "bench . --step --random 1").out, HasSubstr("layer.*/attn/qkv"));
}

TEST_P(CommandOnDevice, TunePreparesARange) {
  write_tiny_llama(folder());
  const Outcome outcome =
      expect(0, "tune . --step --dim tokens=1..9,slots=16 --cache-dir tuned --json");
  EXPECT_THAT(outcome.err, HasSubstr("[####################]"));
  EXPECT_GE(outcome.field("workspace_bytes").integer("bytes"),
            expect(0, "plan . --step --dim tokens=9,slots=16 --cache-dir tuned --json")
                .field("workspace_bytes")
                .integer("bytes"));
  EXPECT_THAT(expect(2, "tune . --step").err, HasSubstr("OPSRUNNER_CACHE_DIR"));
}

TEST(CommandLine, DrawingsEscapeNames) {
  const Command command;
  command.folder.write("g.json", R"({"format": 1, "name": "a<b",
    "inputs": [{"name": "x", "dtype": "f32", "shape": [4, 64]}],
    "nodes": [{"name": "<&\"\\\u0001>", "op": "softmax", "inputs": ["x"]},
              {"name": "last", "op": "softmax", "inputs": ["<&\"\\\u0001>"]}],
    "outputs": [{"name": "y", "value": "last"}]})");
  command.expect(0, "plan g.json --device cpu --svg a.svg --dot a.dot");
  EXPECT_THAT(test::read_file(command.folder / "a.svg"),
              AllOf(HasSubstr("<title>&#60;&#38;&#34;\\ &#62;: 1 KiB at 0"), HasSubstr("a&#60;b"),
                    Not(HasSubstr("\1"))));
  EXPECT_THAT(test::read_file(command.folder / "a.dot"),
              AllOf(HasSubstr(R"(label="<&amp;\"\\ >\nsoftmax)"), HasSubstr("t0 -> k0"),
                    HasSubstr("k0 -> k1"), HasSubstr("k1 -> t1")));
}

TEST(CommandLine, APluginSuppliesAnOp) {
  const Command command;
  command.folder.write("g.json", R"({"format": 1,
    "constants": [{"name": "x", "dtype": "f32", "shape": [3], "value": [1, 2, 3]}],
    "nodes": [{"name": "y", "op": "acme.reverse", "inputs": ["x"]}], "outputs": ["y"]})");
  const std::string plugin = text(" --plugin '{}'", test::lib_dir() / "reverse_plugin.so");
  EXPECT_THAT(command.expect(0, "run g.json --device cpu --check" + plugin).out,
              HasSubstr("[3, 2, 1]"));
  EXPECT_THAT(command.expect(2, "run g.json --device cpu").err,
              HasSubstr("unknown op 'acme.reverse'"));
}

TEST(CommandLine, SolveTellsItsAnswersApart) {
  const Command command;
  command.folder.write("p.csv", "id,lower,upper,size\na,0,2,3\nb,1,3,5\nc,2,4,3\n");
  const Outcome fit = command.expect(0, "solve p.csv --capacity 8");
  EXPECT_THAT(fit.out, testing::StartsWith("id,lower,upper,size,offset\na,0,2,3,"));
  EXPECT_EQ(command.expect(0, "solve p.csv --capacity 8 --out o.csv").out, "");
  EXPECT_EQ(test::read_file(command.folder / "o.csv"), fit.out);
  EXPECT_EQ(command.expect(0, "solve p.csv --alignment 4 --json").field("height").integer("h"), 12);

  EXPECT_THAT(command.expect(1, "solve p.csv --capacity 7 --out none.csv").err,
              HasSubstr("impossible"));
  EXPECT_FALSE(std::filesystem::exists(command.folder / "none.csv"));
  EXPECT_THAT(command.expect(1, "solve p.csv --capacity 8 --strategy none").err,
              HasSubstr("too high"));

  // Without time to search, only luck would pack this many buffers to their lower bound.
  std::string rows = "id,lower,upper,size\n";
  for (int i = 0; i < 300; ++i) {
    rows += text("{},{},{},{}\n", i, i / 3, i / 3 + 1 + i * 7 % 23, 1 + i * 37 % 101);
  }
  command.folder.write("hard.csv", rows);
  const std::int64_t bound = command.expect(0, "solve hard.csv --strategy none --json")
                                 .field("lower_bound")
                                 .integer("bound");
  EXPECT_THAT(
      command
          .expect(1, text("solve hard.csv --strategy exact --time-limit 1e-9 --capacity {}", bound))
          .err,
      AllOf(HasSubstr("time limit"), Not(HasSubstr("impossible"))));
}

TEST(CommandLine, EachCommandHasHelpWithAnExample) {
  const Command command;
  for (const std::string name :
       {"run", "generate", "plan", "bench", "tune", "solve", "diff", "ops", "info"}) {
    EXPECT_THAT(command.expect(0, name + " --help").out,
                HasSubstr("Example:\n  opsrunner " + name));
  }
  EXPECT_EQ(command.expect(0, "info --json").field("version").string("version"),
            build_info().version);
  EXPECT_THAT(command.expect(0, "info").out, HasSubstr(build_info().compiler));
}

TEST(CommandLine, BadUsageAndInputGiveStatus2AndSayWhy) {
  const Command command;
  write_accumulator(command.folder);
  command.folder.write("cut.safetensors",
                       test::read_file(command.folder / "in.safetensors").substr(0, 30));
  command.folder.write("bad.csv", "id,lower,upper,size\na,0,1,many\n");
  save_safetensors(command.folder / "ints", {{"x", Tensor::from<std::int32_t>({1}, {1})}});
  const std::vector<std::pair<std::string, std::string>> rows{
      {"", "Usage"},
      {"rum g.json", "did you mean 'run'"},
      {"run", "MODEL"},
      {"run g.json --frobnicate", "--frobnicate"},
      {"run absent.json", "absent.json"},
      {"run w.safetensors", "only tensors"},
      {"run .", "config.json"},
      {"run g.json --dim n=2", "--weights FILE or --random SEED"},
      {"run g.json --dim n=2 --weights in.safetensors", "no --weights file has 'w'"},
      {"run g.json --dim n=2 --weights w.safetensors", "'x' was not given"},
      {"run g.json --random 1", "--dim n=N"},
      {"run g.json --random x", "--random: 'x'"},
      {"run g.json --random 1 --dim m=2", "no dimension 'm'"},
      {"run g.json --random 1 --dim n=-2", "'-2'"},
      {"run g.json --random 1 --dim n", "tokens=128"},
      {"run g.json --random 1 --dim n=1..4", "only tune"},
      {"run g.json --random 1 --dim n=1 --dim n=2", "twice"},
      {"run g.json --random 1 --dim n=3 --inputs in.safetensors", "n = 2"},
      {"run g.json --random 1 --inputs ints", "'x' is i32[1]"},
      {"run g.json --random 1 --inputs cut.safetensors", "truncated"},
      {"run g.json --random 1 --dim n=2 --dtype f17", "f17"},
      {"run g.json --random 1 --dim n=2 --device tpu", "tpu"},
      {"run g.json --random 1 --dim n=2 --out absent/o", "absent/o"},
      {"run g.json --random 1 --dim n=2 --step", "Llama"},
      {"plan g.json --dim n=2 --svg absent/a.svg", "absent/a.svg"},
      {"generate g.json --ids 1", "Llama"},
      {"generate g.json --ids 1,,2", "--ids"},
      {"solve bad.csv", "many"},
      {"solve bad.csv --strategy best", "first-fit"},
      {"solve bad.csv --capacity 99999999999999999999", "--capacity"},
  };
  for (const auto& [arguments, word] : rows) {
    const Outcome outcome = command.expect(2, arguments);
    EXPECT_THAT(outcome.err, HasSubstr(word)) << arguments;
    EXPECT_EQ(outcome.out, "") << arguments;
  }
  EXPECT_THAT(command.expect(2, "plan g.json --dim n=2", "OPSRUNNER_FUSE=maybe").err,
              HasSubstr("maybe"));
  command.expect(1, "plan g.json --dim n=2 --device cuda:99");
}

}  // namespace
}  // namespace runner
