#include "tools/command.h"

namespace runner::test {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(Fallbacks, AreNamedWithTheReasonOfEachOtherKernel) {
  const Command command;
  command.folder.write("g.json", R"({"format": 1, "outputs": ["y"],
    "inputs": [{"name": "x", "dtype": "f32", "shape": ["n"]}],
    "nodes": [{"op": "neg", "name": "first", "inputs": ["x"], "outputs": ["h"]},
              {"op": "neg", "name": "second", "inputs": ["h"], "outputs": ["y"]}]})");
  for (const std::string verb : {"plan", "bench --random 1"}) {
    const auto output = [&](const std::string& flags, const std::string& settings = "") {
      const std::string line = text("{} g.json --device cpu --plugin '{}' {}", verb,
                                    lib_dir() / "fallback_plugin.so", flags);
      return command.expect(0, line, settings).out;
    };
    EXPECT_THAT(output("--dim n=3"), HasSubstr("first and 1 more run on acme.slow, a slow "
                                               "fallback:\n  acme.pairs: the size is odd\n"));
    EXPECT_THAT(output("--dim n=3 --json"), HasSubstr(R"("acme.pairs: the size is odd")"));
    EXPECT_THAT(output("--dim n=4"), Not(HasSubstr("fallback")));
    EXPECT_THAT(output("--dim n=4", "OPSRUNNER_FORCE=second=acme.slow"),
                HasSubstr("second runs on acme.slow, a slow fallback:\n  FORCE names it\n"));
  }
}

TEST(Fallbacks, IncludeAttentionAtAnOddHeadSize) {
  SKIP_WITHOUT_GPU();
  const Command command;
  command.folder.write("g.json", R"({"format": 1, "outputs": ["y"],
    "inputs": [{"name": "x", "dtype": "f16", "shape": [1, 2, 50, 21]}],
    "nodes": [{"op": "attention", "name": "a", "inputs": ["x", "x", "x"], "outputs": ["y"]}]})");
  const std::string plan = command.expect(0, "plan g.json").out;
  EXPECT_THAT(plan, HasSubstr("a runs on cuda.attention_plain, a slow fallback:"));
  EXPECT_THAT(plan, HasSubstr("\n  cuda.attention_tiled: it takes"));
}

}  // namespace
}  // namespace runner::test
