#include <gmock/gmock.h>

#include "tools/command.h"

namespace runner::test {
namespace {

TEST(QuantizeFlag, RunsAreCheckedAndCanBeRepeated) {
  const Command command;
  const std::string run = "run configs/transformer_block.json --device cpu ";
  command.expect(0, run + "--dim tokens=2 --random 1 --out plain");
  for (const std::string format : {"fp8", "int8", "int4"}) {
    const std::string own = text("{}--quantize {} ", run, format);
    EXPECT_THAT(
        command.expect(0, own + "--dim tokens=2 --random 1 --keep k --out first --check").out,
        testing::HasSubstr("quantised alike"));
    command.expect(
        0, own + "--weights k/weights.safetensors --inputs k/inputs.safetensors --out again");
    EXPECT_EQ(read_file(command.folder / "first"), read_file(command.folder / "again"));
    EXPECT_NE(read_file(command.folder / "first"), read_file(command.folder / "plain"));
  }
  EXPECT_THAT(command.expect(2, run + "--quantize int3").err,
              testing::HasSubstr("fp8, int8, int4"));
}

}  // namespace
}  // namespace runner::test
