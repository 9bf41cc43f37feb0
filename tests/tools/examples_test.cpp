#include "models/synthetic.h"
#include "runner/models/llama.h"
#include "tools/command.h"

namespace runner::test {
namespace {

using testing::HasSubstr;

TEST(Examples, TheSmallestProgramRuns) {
  EXPECT_THAT(Command("example_mlp").expect(0, "").out, HasSubstr("bf16[7, 1024]"));
}

TEST(Examples, TheServiceAnswersRightlyAndReturnsItsMemory) {
  EXPECT_EQ(
      Command("example_service").expect(0, "").out,
      text("100 of 100 replies are right on {}, and 0 bytes are still held\n", Device::best()));
}

TEST(Examples, ContinuousBatchingServesEveryRequest) {
  const Command example("example_continuous_batching");
  write_config(example.folder, "llama2");
  save_safetensors(
      example.folder / "model.safetensors",
      synthetic_checkpoint<models::Llama>(models::read_llama_config(example.folder.path())));
  const std::string printed = example.expect(0, ".").out;
  for (int id = 0; id < 8; ++id) EXPECT_THAT(printed, HasSubstr(text("request {}:", id)));
}

}  // namespace
}  // namespace runner::test
