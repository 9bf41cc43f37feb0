#include <fstream>

#include "runner/fixtures.h"

namespace runner::test {
namespace {

TEST(Settings, TheEnvironmentBeatsTheFileWhichBeatsTheApi) {
  const TempDir folder;
  const Variable file("OPSRUNNER_CONFIG",
                      folder.write("s.json",
                                   "\xEF\xBB\xBF{\"format\": 1, // note\r\n\"fuse\": false,"
                                   "\"cache_plans\": 3.0, \"force\": {\"a/*\": \"b\"}}"));
  const Variable plans("OPSRUNNER_CACHE_PLANS", " 5 ");
  const Variable limit("OPSRUNNER_WORKSPACE_LIMIT", "2 MiB");
  const Variable solver("OPSRUNNER_MEM_SOLVER", "First_Fit");
  const Options options =
      Context({.device = Device::cpu(), .tf32 = true, .cache_plans = 1}).options();
  EXPECT_TRUE(options.tf32);
  EXPECT_FALSE(options.fuse);
  EXPECT_EQ(options.cache_plans, 5);
  EXPECT_EQ(options.workspace_limit, 2 << 20);
  EXPECT_EQ(options.mem_solver, mem::Strategy::first_fit);
  EXPECT_EQ(options.force.at(0).pattern + options.force.at(0).choice, "a/*b");
}

TEST(Settings, BadValuesListTheGoodOnesAndUnknownNamesWarn) {
  {
    const Variable launch("OPSRUNNER_LAUNCH", "graf");
    EXPECT_ERROR(Context({.device = Device::cpu()}), Code::argument, "OPSRUNNER_LAUNCH", "graf",
                 "auto, stream, graph");
  }
  Options options{.device = Device::cpu()};
  EXPECT_ERROR(set_option(options, "cache_local", "-1"), Code::argument, "cache_local");
  EXPECT_ERROR(set_option(options, "force", "linear"), Code::argument, "pattern=choice");
  EXPECT_ERROR(set_option(options, "fuze", "on"), Code::argument, "'fuse'");
  const Variable typo("OPSRUNNER_LUANCH", "graph");
  const Messages messages;
  const Context context({.device = Device::cpu(), .log_callback = messages.callback()});
  EXPECT_THAT(messages.lines(), ElementsAre(HasSubstr("did you mean 'launch'")));
}

TEST(Settings, TheDocsAndTheExampleFilesFollowTheTable) {
  const std::string page = read_file(source_dir() / "docs/reference/settings.md");
  for (const SettingInfo& setting : list_settings()) {
    const std::string row = text("| `{}` | {} | {} | {} |", setting.name, setting.values,
                                 setting.initial, setting.help);
    EXPECT_TRUE(page.find(row) != std::string::npos) << "docs/reference/settings.md lacks the row\n"
                                                     << row;
  }
  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator(source_dir() / "configs/settings")) {
    const Variable file("OPSRUNNER_CONFIG", entry.path());
    EXPECT_NO_THROW(Context({.device = Device::cpu()})) << entry.path();
    ++files;
  }
  EXPECT_GT(files, 0);
}

}  // namespace
}  // namespace runner::test
