#include "runner/context.h"
#include "runner/op_def.h"
#include "tools/command.h"

namespace runner::test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

std::string generated_table(const std::string& name) {
  const std::string page = read_file(source_dir() / "docs" / name);
  const std::size_t begin = page.find('\n', page.find("<!-- Generated")) + 1;
  return page.substr(begin, page.find("<!-- End", begin) - begin);
}

TEST(OpsCommand, TheDocsListExactlyTheKnownOnnxOps) {
  EXPECT_EQ(generated_table("guides/onnx.md"), Command().expect(0, "ops --onnx").out)
      << "run `make docs`";
  EXPECT_THAT(generated_table("guides/onnx.md"), HasSubstr("| com.microsoft | Attention, "));
}

TEST(OpsCommand, TheDocsHoldItsTableAndEveryOpHasASummary) {
  const std::string table = generated_table("reference/ops.md");
  EXPECT_EQ(table, Command().expect(0, "ops --markdown").out)
      << "run `make docs`, or scripts/write_ops_table.sh after a build";
  for (const OpDef& op : Context({.device = Device::cpu()}).ops()) {
    EXPECT_NE(op.summary, "") << op.name;
    EXPECT_THAT(table, HasSubstr(text("\n| `{}` |", op.name)));
  }
}

TEST(OpsCommand, ListsTheNamedOpsWithTheirDefaults) {
  const Command command;
  EXPECT_THAT(command.expect(0, "ops slice add").out,
              StartsWith("slice(input; dim=0, start=0, end?, step=1)\n    A view"));
  const auto ops = command.expect(0, "ops full clamp --json").field("ops").array("ops");
  ASSERT_EQ(ops.size(), 2);
  EXPECT_EQ(ops[0].at("params", "").dump(), R"({"size":[],"fill_value":0.0,"dtype":"f32"})");
  EXPECT_EQ(ops[1].at("operands", "").array("").at(1).string(""), "min?");
}

TEST(OpsCommand, KnowsAPluginsOpsAndRefusesOthers) {
  const Command command;
  EXPECT_THAT(command.expect(2, "ops linaer").err, HasSubstr("'linear'"));
  command.expect(2, "ops gated");
  command.expect(2, "ops --json --markdown");
  command.expect(2, "ops acme.reverse");
  const std::string plugin = text("--plugin '{}'", lib_dir() / "reverse_plugin.so");
  EXPECT_THAT(command.expect(0, "ops " + plugin + " acme.reverse").out,
              StartsWith("acme.reverse("));
}

}  // namespace
}  // namespace runner::test
