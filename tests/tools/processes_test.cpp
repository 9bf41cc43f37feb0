#include <set>
#include <thread>

#include "tools/command.h"

// What takes whole processes to see: exit and unloading, and shared caches.
namespace runner::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

using Processes = OnEachDevice;

TEST_P(Processes, ExitAndUnloadingAreCleanAndAWarmExecuteDoesNotAllocate) {
  const Command host("test_guest_host");
  const std::string plugin = text("'{}'", lib_dir() / "guest_plugin.so");
  // The few objects that the library keeps for ever look leaked once it is unloaded.
  const std::string environment = text("ASAN_OPTIONS=detect_leaks=0 GUEST_DEVICE={}", device());
  EXPECT_EQ(host.expect(0, plugin + " 1", environment + " GUEST_THREAD_LOCAL=1").out,
            "0 warm allocations\n");
  EXPECT_EQ(host.expect(0, plugin + " 2", environment).out,
            "0 warm allocations\n0 warm allocations\n");
}

/// Runs a graph that has something to tune on either device, against one cache folder.
class Tuned {
 public:
  explicit Tuned(Device device)
      : arguments_(text("'{}' --device {} --random 1 --plugin '{}'", shared_ / "g.json", device,
                        lib_dir() / "choices_plugin.so")) {
    shared_.write("g.json",
                  R"({"format": 1, "inputs": [{"name": "x", "dtype": "f32", "shape": [40, 256]}],
      "constants": [{"name": "w", "dtype": "f32", "shape": [256, 256]}],
      "nodes": [{"op": "linear", "name": "product", "inputs": ["x", "w"], "outputs": ["h"]},
                {"op": "neg", "name": "minus", "inputs": ["h"], "outputs": ["y"]}], "outputs": ["y"]})");
  }

  [[nodiscard]] fs::path cache() const { return shared_ / "cache"; }
  [[nodiscard]] Outcome operator()(const Command& command, const std::string& verb,
                                   const std::string& flags = "") const {
    return command.expect(0, text("{} {} {}", verb, arguments_, flags),
                          text("OPSRUNNER_TUNE=measure OPSRUNNER_CACHE_DIR='{}'", cache()));
  }
  [[nodiscard]] std::set<std::string> entries() const {
    std::set<std::string> all;
    for (const auto& file : fs::directory_iterator(cache())) all.insert(read_file(file.path()));
    return all;
  }

 private:
  TempDir shared_;
  std::string arguments_;
};

TEST_P(Processes, TenReloadTheSameChoicesAndBits) {
  const Tuned tuned(device());
  static_cast<void>(tuned(Command(), "tune"));
  const std::set<std::string> entries = tuned.entries();
  EXPECT_EQ(entries.size(), 1);
  std::vector<std::string> seen(10);
  std::vector<std::jthread> threads;
  threads.reserve(seen.size());
  for (std::string& own : seen) {
    threads.emplace_back([&tuned, &own] {
      const Command command;
      own = tuned(command, "plan", "--json").field("kernels").dump();
      static_cast<void>(tuned(command, "run", "--out y.safetensors"));
      own += read_file(command.folder / "y.safetensors");
    });
  }
  threads.clear();
  EXPECT_EQ(std::set(seen.begin(), seen.end()).size(), 1);
  EXPECT_EQ(tuned.entries(), entries);
}

TEST_P(Processes, EightWritersAndDamageLeaveASoundCache) {
  const Tuned tuned(device());
  std::vector<std::jthread> writers(8);
  for (std::jthread& writer : writers) {
    writer =
        std::jthread([&] { EXPECT_THAT(tuned(Command(), "run").err, Not(HasSubstr("warning"))); });
  }
  writers.clear();
  ASSERT_EQ(std::distance(fs::directory_iterator(tuned.cache()), {}), 1);
  const fs::path entry = fs::directory_iterator(tuned.cache())->path();
  const Command command;
  for (const std::string& damaged : {read_file(entry).substr(0, 40), std::string("<html>")}) {
    EXPECT_THAT(tuned(command, "run").err, Not(HasSubstr("warning")));
    command.folder.write(entry, damaged);
    const std::string log = tuned(command, "run", "--check").err;
    EXPECT_THAT(log, HasSubstr("damaged or foreign"));
    EXPECT_EQ(log.find("warning"), log.rfind("warning"));
  }
  EXPECT_THAT(tuned(command, "run").err, Not(HasSubstr("warning")));
}
INSTANTIATE_ON_EACH_DEVICE(Processes);

}  // namespace
}  // namespace runner::test
