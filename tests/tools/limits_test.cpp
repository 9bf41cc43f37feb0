#include <sys/times.h>
#include <unistd.h>

#include <cstring>

#include "tools/command.h"

// Input past each stated limit, given to a process that may have 1 GiB.
namespace runner::test {
namespace {

std::string repeated(const std::string& item, std::size_t count) {
  std::string items;
  items.reserve((item.size() + 1) * count);
  for (std::size_t i = 0; i < count; ++i) items.append(item).push_back(',');
  items.pop_back();
  return items;
}

std::string graph_with(const std::string& members) {
  return R"({"format": 1, "outputs": ["x"], )" + members + "}";
}

std::string input_of(const std::string& shape) {
  return R"("inputs": [{"name": "x", "dtype": "f32", "shape": [)" + shape + "]}]";
}

/// Graphs g0 to g`depth`, in which each calls the one before it `calls` times.
std::string nested(int depth, int calls) {
  const std::string body = input_of("1") + R"(, "outputs": ["y0"], "nodes": )";
  std::string graphs = R"("g0": {)" + body + R"([{"op": "neg", "name": "y0", "inputs": ["x"]}]})";
  const auto call = [](int index, int callee) {
    return text(R"({{"op": "call", "name": "y{}", "params": {{"graph": "g{}"}}, "inputs": ["x"]}})",
                index, callee);
  };
  for (int level = 1; level <= depth; ++level) {
    std::vector<std::string> nodes(calls);
    for (int i = 0; i < calls; ++i) nodes[i] = call(i, level - 1);
    graphs += text(R"(, "g{}": {{{}[{}]}})", level, body, join(nodes));
  }
  return graph_with(
      text(R"({}, "graphs": {{{}}}, "nodes": [{}])", input_of("1"), graphs, call(0, depth)));
}

class Limits : public testing::Test {
 protected:
  void SetUp() override {
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "ASan needs more address space than the cap allows";
#endif
  }

  /// It prints the processor time, which docs/reliability.md quotes.
  void expect_refused(const std::string& arguments, const std::string& words) const {
    const double before = children_seconds();
    const Outcome outcome = command(arguments + " --device cpu", "ulimit -v 1048576 &&");
    std::puts(text("{:.2f} s: {}", children_seconds() - before, words).c_str());
    EXPECT_EQ(outcome.status, 2) << words;
    EXPECT_THAT(outcome.err, testing::HasSubstr(words));
  }

  void expect_graph_refused(const std::string& json, const std::string& words) const {
    command.folder.write("g.json", json);
    expect_refused("plan g.json", words);
  }

  Command command;

 private:
  static double children_seconds() {
    tms spent{};
    times(&spent);
    return static_cast<double>(spent.tms_cutime + spent.tms_cstime) /
           static_cast<double>(sysconf(_SC_CLK_TCK));
  }
};

TEST_F(Limits, GraphsAreRefusedWithinTheCap) {
  const std::string node = R"({"op": "neg", "name": "node", "inputs": ["x"], "outputs": ["y"]})";
  expect_graph_refused(graph_with(R"("nodes": [)" + repeated(node, 1'000'001) + "]"),
                       "'nodes' exceeds the limit of 1000000");
  expect_graph_refused(graph_with(input_of("1,1,1,1,1,1,1,1,1")), "rank 8");
  expect_graph_refused(graph_with(input_of(repeated("1", 50'000'000))), "'shape' exceeds");
  expect_graph_refused(graph_with(input_of("4294967296, 4294967296")), "overflows");
  expect_graph_refused(graph_with(R"("constants": [{"value": [)" +
                                  repeated("[" + repeated("0", 5000) + "]", 5000) + "]}]"),
                       "'value' exceeds the limit of 16777216");
  expect_graph_refused(std::string(100'000'000, '['), "nested more than 200 deep");
  expect_graph_refused(graph_with(input_of("1, 1, 1, 2147483648") +
                                  R"(, "nodes": [{"op": "rope", "name": "y", "inputs": ["x"]}])"),
                       "head size exceeds the limit of 65536");
  expect_graph_refused(nested(70, 1), "64");
  expect_graph_refused(nested(30, 4), "1000000");
  std::filesystem::resize_file(command.folder.write("g.json", "{"), std::uintmax_t{1} << 32U);
  expect_refused("plan g.json", "256 MiB");
}

TEST_F(Limits, TensorFilesAreRefusedWithinTheCap) {
  const auto expect_header_refused = [&](const std::string& header, std::uint64_t size,
                                         const std::string& words) {
    std::string start(sizeof(size), '\0');
    std::memcpy(start.data(), &size, sizeof(size));
    std::filesystem::resize_file(command.folder.write("t", start + header), sizeof(size) + size);
    expect_refused("plan configs/mlp.json --weights t", words);
  };
  expect_header_refused("{", 100'000'001, "100");
  const std::string header = R"({"t": {"shape": [)" + repeated("1", 49'000'000) + "]}}";
  expect_header_refused(header, header.size(), "'shape' exceeds");
}

TEST_F(Limits, SettingsAndMemoryProblemsAreRefusedWithinTheCap) {
  std::filesystem::resize_file(command.folder.write("huge", "{"), std::uintmax_t{1} << 32U);
  const std::string cap = "ulimit -v 1048576 &&";
  EXPECT_THAT(command.expect(2, "solve huge", cap).err, testing::HasSubstr("256 MiB"));
  EXPECT_THAT(
      command.expect(2, "plan configs/mlp.json --device cpu", cap + " OPSRUNNER_CONFIG=huge").err,
      testing::HasSubstr("1 MiB"));
}

}  // namespace
}  // namespace runner::test
