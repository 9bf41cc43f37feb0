#include "runner/runner.h"
#include "tools/command.h"

namespace runner::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

/// Works on a copy, since reading a cache touches it.
class Format1 : public testing::Test {
 protected:
  Format1() {
    fs::copy(source_dir() / "tests/compatibility/format1", command.folder.path(),
             fs::copy_options::recursive);
  }

  Command command;
  std::string model =
      "graph.json --weights weights.safetensors --inputs inputs.safetensors "
      "--device cpu";
};

TEST_F(Format1, TheGraphAndItsTensorsGiveTheSameValues) {
  command.expect(0, "run " + model + " --out out.safetensors");
  const SafetensorsFile out(command.folder / "out.safetensors");
  // x is [[1, 2], [-3, 0]], the weight [[1, -1], [2, 3]], and the state starts as [10, 20].
  EXPECT_THAT(out.at("y").to_vector<float>(), ElementsAre(0.5, -7, 1, 1));
  EXPECT_THAT(out.at("inner").to_vector<float>(), ElementsAre(4, 20));
  EXPECT_THAT(out.at("total").to_vector<float>(), ElementsAre(4, 20));
}

TEST_F(Format1, TheSettingsMeanTheSame) {
  const fs::path before = fs::current_path();
  fs::current_path(command.folder.path());
  setenv("OPSRUNNER_CONFIG", "settings.json", 1);
  const Options read = Context({.device = Device::cpu()}).options();
  unsetenv("OPSRUNNER_CONFIG");
  fs::current_path(before);

  EXPECT_EQ(std::tie(read.log, read.launch, read.mem_solver, read.tune),
            std::tuple(LogLevel::error, Launch::stream, mem::Strategy::first_fit, Tune::measure));
  EXPECT_EQ(std::tie(read.sync, read.overflow, read.dump_when, read.dump_what),
            std::tuple(Sync::op, Overflow::warn, DumpWhen::after, DumpWhat::stats));
  EXPECT_THAT((std::array{read.log_file, read.cache_dir, read.dump, read.trace}),
              ElementsAre("log.txt", "cache", "dump", "trace.json"));
  EXPECT_FALSE(read.dependent_launch || read.fuse);
  EXPECT_TRUE(read.tf32 && read.deterministic && read.verify && read.guard && read.nvtx);
  EXPECT_EQ(read.force.at(0).pattern + "=" + read.force.at(0).choice, "product=cpu.linear");
  EXPECT_EQ(read.workspace_limit, 64 << 20);
  EXPECT_THAT((std::array{read.cache_plans, read.cache_local, read.cache_global}),
              ElementsAre(3, 4, 5));
  EXPECT_THAT(read.dump_nodes, ElementsAre("product", "inner"));
  EXPECT_EQ(std::pair(read.dump_runs.at(1).first, read.dump_runs.at(1).last), std::pair(5UL, 7UL));
}

TEST_F(Format1, TheCacheGivesItsChoice) {
  const std::string plan = text("plan {} --plugin '{}'", model, lib_dir() / "choices_plugin.so");
  EXPECT_THAT(command.expect(0, plan).out, HasSubstr("acme.neg:a"));
  const Outcome cached = command.expect(0, plan + " --cache-dir cache");
  EXPECT_THAT(cached.out, HasSubstr("acme.neg:c"));
  EXPECT_EQ(cached.err, "");
}

TEST_F(Format1, TheDumpComparesWithANewOne) {
  const std::string dumping = "OPSRUNNER_FUSE=off OPSRUNNER_DUMP_NODES=product OPSRUNNER_DUMP=";
  command.expect(0, "run " + model, dumping + "same");
  EXPECT_THAT(command.expect(0, "diff dump same").out, HasSubstr("agree"));
  command.expect(0, "run graph.json --dim rows=2 --random 1 --device cpu", dumping + "other");
  EXPECT_THAT(command.expect(1, "diff dump other").out, HasSubstr("product"));
}

}  // namespace
}  // namespace runner::test
