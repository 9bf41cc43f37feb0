#include <sys/resource.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <set>

#include "runner/fixtures.h"
#include "src/base/json.h"

namespace runner::test {
namespace {

namespace fs = std::filesystem;
using Dumps = OnEachDevice;

fs::path only_child(const fs::path& folder) {
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1) << folder;
  return fs::directory_iterator(folder)->path();
}

std::set<std::string> files_below(const fs::path& folder) {
  std::set<std::string> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files.insert(relative(entry.path(), folder));
  }
  return files;
}

/// Runs x[1:] + 3 * w and its negation `runs` times, and returns the runner's folder.
fs::path dump(Options options, const TempDir& folder, int runs,
              const std::string& first_name = "block/product") {
  options.dump = folder.path();
  options.fuse = false;
  Graph graph(first_name);
  const Value x = graph.add(ops::Slice{0, 1}, {graph.input("x", DType::f32, {5})}, "tail");
  const Value w = graph.constant(first_name + ".w", Tensor::from<float>({4}, {2, 2, 2, 2}));
  graph.output(
      "y", graph.add(ops::Neg{}, {graph.add(ops::Add{.alpha = 3}, {x, w}, first_name)}, "minus"));
  const OpsRunner runner(Context(options), graph);
  for (int run = 0; run < runs; ++run)
    static_cast<void>(runner.run({Tensor::from<float>({5}, {0, 1, 3, NAN, INFINITY})}));
  return only_child(folder / std::to_string(getpid()));
}

TEST_P(Dumps, ADumpHoldsValuesAndStatisticsWithEachConstantOnce) {
  const TempDir folder;
  const fs::path root = dump({.device = device()}, folder, 2);
  EXPECT_EQ(files_below(root).size(), 2 * 2 * 3 + 1);
  const fs::path node = root / "1/0000_block.product";
  const JsonField json = parse_json(read_file(node / "node.json"));
  EXPECT_EQ(json.at("params", "").dump(), R"({"alpha":3.0})");
  EXPECT_THAT(json.at("kernel", "").string(""), HasSubstr("elementwise"));
  const auto inputs = json.at("inputs", "").array("");
  EXPECT_EQ(
      inputs.at(0).dump(),
      parse_json(
          R"({"name": "tail", "dtype": "f32", "shape": [4], "strides": [1], "memory": "caller",
      "offset": 4, "min": 1.0, "max": 3.0, "mean": 2.0, "nan": 1, "inf": 1, "file": "before.safetensors"})")
          .dump());
  EXPECT_THAT(SafetensorsFile(node / "before.safetensors").names(), ElementsAre("tail"));
  EXPECT_THAT(SafetensorsFile(node / inputs.at(1).at("file", "").string(""))
                  .at("block/product.w")
                  .to_vector<float>(),
              testing::Each(2));
  EXPECT_THAT(SafetensorsFile(node / "after.safetensors").at("block/product").to_vector<float>(),
              ElementsAre(7, 9, testing::IsNan(), INFINITY));
}

TEST_P(Dumps, DumpsFilterByNodeRunAndTime) {
  const auto files_with = [&](std::initializer_list<std::pair<const char*, const char*>> settings) {
    Options options{.device = device()};
    for (const auto& [name, value] : settings) set_option(options, name, value);
    const TempDir folder;
    return files_below(dump(options, folder, 5));
  };
  EXPECT_THAT(files_with({{"dump_nodes", "block"}, {"dump_runs", "0, 3-"}, {"dump_what", "stats"}}),
              ElementsAre("0/0000_block.product/node.json", "3/0000_block.product/node.json",
                          "4/0000_block.product/node.json"));
  EXPECT_THAT(files_with({{"dump_nodes", "neg"}, {"dump_runs", "2-2"}, {"dump_when", "after"}}),
              ElementsAre("2/0001_minus/after.safetensors", "2/0001_minus/node.json"));
  EXPECT_ERROR(files_with({{"dump_runs", "7-5"}}), Code::argument, "dump_runs", "0,5-7");
}

TEST_P(Dumps, ANameCannotLeadOutOfTheDumpFolder) {
  for (const std::string& name : {std::string("../../../../escape"), std::string("/etc/x"),
                                  std::string(".."), std::string(999, 'n')}) {
    const TempDir folder;
    const fs::path root = dump({.device = device()}, folder, 1, name);
    EXPECT_EQ(files_below(root).size(), 2 * 3 + 1) << name;
    EXPECT_EQ(files_below(folder.path()).size(), 2 * 3 + 1) << name;
  }
}

TEST_P(Dumps, ADumpThatCannotBeWrittenWarnsOnceAndHarmsNothing) {
  const TempDir folder;
  const Messages messages;
  const Context context(
      {.device = device(), .log_callback = messages.callback(), .dump = folder / "dump"});
  const OpsRunner runner(context, counter());
  const Tensor count = context.zeros(DType::f32, {100'000});
  // Writes now fail part way, as on a full disk.
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{4096, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  for (int run = 0; run < 3; ++run) static_cast<void>(runner.run({}, {count}));
  setrlimit(RLIMIT_FSIZE, &before);
  static_cast<void>(std::signal(SIGXFSZ, handler));
  EXPECT_THAT(messages.lines(), ElementsAre(HasSubstr("DUMP stops")));
  EXPECT_EQ(count.to_vector<float>().back(), 3);
  EXPECT_THAT(files_below(folder.path()), ElementsAre(HasSubstr("constants/")))
      << "only the small file is whole";
}

INSTANTIATE_ON_EACH_DEVICE(Dumps);

}  // namespace
}  // namespace runner::test
