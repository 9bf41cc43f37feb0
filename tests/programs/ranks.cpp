// One rank of the tests in tests/parallel: test_ranks cpu|cuda SCENARIO [FOLDER]. It prints "ok",
// what is wrong or what it has caught.
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "parallel/scenarios.h"
#include "src/base/format.h"

namespace runner::test {
namespace {

OpsRunner summing(const Context& context) {
  Graph graph;
  graph.output("y", graph.add(ops::AllReduce{}, {graph.input("x", DType::f32, {"n"})}, "sum"));
  return {context, graph};
}

/// The message of the Code::rank that summing so many ones throws.
std::string refusal(const OpsRunner& runner, std::int64_t count) {
  try {
    static_cast<void>(runner.run({Tensor::from({count}, std::vector<float>(count, 1))}));
  } catch (const Error& error) {
    if (error.code() == Code::rank) return error.what();
    throw;
  }
  return "nothing was thrown";
}

/// Throws just before the sum.
struct Saboteur : Observer {
  void before(const NodeEvent& event) override {
    if (event.node.path == "sum") throw Error(Code::rank, "on purpose");
  }
};

std::string play(const Context& context, std::string_view scenario, const char* folder) {
  const Communicator& ranks = context.options().communicator.value();
  if (scenario == "collectives") return check_collectives(context);
  if (scenario == "llama") return check_llama(context, folder);

  const OpsRunner runner = summing(context);
  static_cast<void>(refusal(runner, 4));
  const bool is_last = ranks.rank() == ranks.size() - 1;
  if (scenario == "other_shape") return refusal(runner, is_last ? 5 : 4);
  if (scenario == "empty_shape") return refusal(runner, is_last ? 0 : 4);
  if (is_last && scenario == "killed") std::raise(SIGKILL);
  if (is_last && scenario == "stuck") pause();
  if (is_last && scenario != "throws") return "left";
  Options sabotaged = context.options();
  sabotaged.observers = {std::make_shared<Saboteur>()};
  const std::string first = refusal(is_last ? summing(Context(sabotaged)) : runner, 4);
  return text("{}; failed: {}; then: {}", first, ranks.failed(), refusal(runner, 4));
}

}  // namespace
}  // namespace runner::test

int main(int count, char** words) try {
  using namespace runner;
  if (count < 3) return 2;
  const std::string_view scenario = words[2];
  const bool waits_in_vain = scenario == "stuck" || scenario == "leaves" || scenario == "throws";
  const Communicator ranks = Communicator::from_mpi(Device::parse(words[1]).backend,
                                                    std::chrono::seconds(waits_in_vain ? 5 : 120));
  const Context context({.device = ranks.device(), .communicator = ranks});
  const std::string result = test::play(context, scenario, words[3]);
  std::cout << text("{}: {}\n", ranks.rank(), result) << std::flush;
  return ranks.failed() ? 1 : 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
