#include "tools/command.h"

// The probes and `bench`, through the command.
namespace runner::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

using Inspection = OnEachDevice;

TEST_P(Inspection, DiffFindsWhereTwoDumpsPart) {
  const Command command;
  const std::string run = "run configs/transformer_block.json";
  command.expect(0, text("{} --dim tokens=8 --random 1 --keep kept --device {}", run, device()),
                 "OPSRUNNER_DUMP=own");
  command.expect(0,
                 run +
                     " --weights kept/weights.safetensors --inputs kept/inputs.safetensors "
                     "--device cpu --dtype f32",
                 "OPSRUNNER_DUMP=plain OPSRUNNER_FUSE=off");
  EXPECT_THAT(command.expect(0, "diff own plain").out, HasSubstr("agree"));

  const auto dump_with = [&](const std::string& name, const char* alpha, const char* what) {
    command.folder.write(
        "g.json",
        text(
            R"({{"format": 1, "name": "graph", "inputs": [{{"name": "x", "dtype": "f32", "shape": [9]}}], "nodes": [
        {{"op": "tanh", "name": "first", "inputs": ["x"], "outputs": ["a"]}},
        {{"op": "add", "name": "second", "params": {{"alpha": {}}}, "inputs": ["a", "x"], "outputs": ["b"]}},
        {{"op": "neg", "name": "third", "inputs": ["b"], "outputs": ["y"]}}], "outputs": ["y"]}})",
            alpha));
    command.expect(0, text("run g.json --random 1 --device {}", device()),
                   text("OPSRUNNER_FUSE=off OPSRUNNER_DUMP={} OPSRUNNER_DUMP_WHAT={}", name, what));
  };
  dump_with("old", "1", "data");
  dump_with("new", "1.01", "data");
  dump_with("brief", "1.01", "stats");
  EXPECT_THAT(command.expect(1, "diff old new").out, HasSubstr("at 'b', an output of second"));
  EXPECT_EQ(command.expect(1, "diff old brief --json")
                .field("first_difference")
                .at("tensor", "")
                .string(""),
            "b");
  command.expect(0, "diff old new --tolerance 0.1");
  dump_with("short", "1", "data");
  fs::remove_all(fs::directory_iterator(command.folder / "short")->path() / "graph/0/0002_third");
  EXPECT_THAT(command.expect(1, "diff old short").out, HasSubstr("short ends before it"));
  dump_with("old", "1", "data");
  EXPECT_THAT(command.expect(2, "diff old new").err, HasSubstr("several processes"));
  EXPECT_THAT(command.expect(2, "diff configs/ new").err, HasSubstr("no dump"));
}

TEST_P(Inspection, TheDebuggingGuidesFaultsAreFound) {
  const Command command;
  const std::string nan = text("run configs/overflow.json --random 1 --device {}", device());
  EXPECT_THAT(command.expect(0, nan).out, HasSubstr("nan"));
  EXPECT_THAT(command.expect(1, nan, "OPSRUNNER_OVERFLOW=stop").err,
              HasSubstr("run 0: attn/scores"));
  const std::string rough = text(
      "run configs/transformer_block.json --dim tokens=8 --random 1 --dtype f32 --device cpu "
      "--plugin '{}'",
      lib_dir() / "rough_plugin.so");
  EXPECT_THAT(command.expect(1, rough, "OPSRUNNER_CONFIG=configs/settings/debug.json").err,
              HasSubstr("acme.rough_silu"));
}

TEST_P(Inspection, TheExampleOpIsPlannedCheckedAndProbed) {
  if (build_info().cuda_version.empty()) GTEST_SKIP() << "built without CUDA";
  const Command command;
  const std::string model =
      text("configs/swish.json --plugin '{}' --dim n=100 --random 1 --device {}",
           lib_dir() / "custom_op.so", device());
  EXPECT_THAT(command.expect(0, "plan " + model).out,
              HasSubstr(device().is_cuda() ? "acme.swish_gpu" : "acme.swish_cpu"));
  command.expect(0, "run --check " + model,
                 "OPSRUNNER_CONFIG=configs/settings/debug.json OPSRUNNER_DUMP=dump");
  EXPECT_THAT(command.expect(0, "diff dump dump --json").out, HasSubstr("act (acme.swish_"));
  EXPECT_THAT(command.expect(2, "run --dtype f16 " + model).err,
              HasSubstr("act: input 'columns' is f16"));
}

TEST_P(Inspection, BenchGivesBytesOperationsAndTheRoofline) {
  const Command command;
  const std::string bench =
      text("bench configs/mlp.json --dim tokens=2 --random 1 --device {}", device());
  const JsonField first =
      command.expect(0, bench + " --json").field("kernels").array("kernels").at(0);
  EXPECT_EQ(first.at("bytes", "").integer(""), 2 * (8192 * 2048 + 2 * 2048 + 2 * 8192));
  EXPECT_EQ(first.at("operations", "").integer(""), 2 * 2 * 8192 * 2048);
  EXPECT_GT(first.at("floor_ms", "").number(""), 0);
}

TEST_P(Inspection, NvtxRangesNameTheRunnerAndEachNodeWithShapes) {
  if (build_info().cuda_version.empty()) GTEST_SKIP() << "built without CUDA";
  const std::string log =
      Command()
          .expect(
              0, text("run configs/mlp.json --dim tokens=1 --random 1 --device {}", device()),
              text("OPSRUNNER_NVTX=on NVTX_INJECTION64_PATH='{}'", lib_dir() / "nvtx_plugin.so"))
          .err;
  EXPECT_THAT(
      log,
      HasSubstr("push mlp (tokens=1)\npush up_proj (x: bf16[1, 2048], up: bf16[8192, 2048] -> "));
  EXPECT_THAT(log, HasSubstr("pop\npop\n"));
}
INSTANTIATE_ON_EACH_DEVICE(Inspection);

}  // namespace
}  // namespace runner::test
