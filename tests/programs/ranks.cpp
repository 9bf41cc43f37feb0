// One rank of the tests in tests/parallel: test_ranks cpu|cuda SCENARIO [FOLDER]. It prints "ok",
// what is wrong or what it has caught.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>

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

/// A function of the MPI that `from_mpi` has loaded.
template <class Function>
Function* mpi_function(const char* name) {
  void* module = dlopen("libopsrunner_mpi.so", RTLD_NOW | RTLD_NOLOAD);
  return reinterpret_cast<Function*>(dlsym(module, name));
}

/// Says how far this process has come in leaving, while the others still wait for it.
void report_on_leaving() {
  std::thread([is_finalized = mpi_function<int(int*)>("MPI_Finalized")] {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    int finalized = 0;
    is_finalized(&finalized);
    std::cout << text("finalised: {}\n", finalized != 0) << std::flush;
  }).detach();
}

/// A child must leave its parent's MPI alone, both when it is asked to sum and when it ends.
std::string sum_after_fork(const OpsRunner& runner, bool child_sums) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    if (child_sums) std::cout << text("child: {}\n", refusal(runner, 4));
    std::exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  if (status != 0) return text("the child ended with the status {}", status);
  static_cast<void>(runner.run({Tensor::from({4}, std::vector<float>(4, 1))}));
  return "ok";
}

/// Rank 0 forks while another of its threads waits in a sum for the other ranks. The child's own
/// sum must be an error, and not a wait for that thread.
std::string fork_during_sum(const OpsRunner& runner, int rank) {
  using namespace std::chrono_literals;
  const Tensor ones = Tensor::from({4}, std::vector<float>(4, 1));
  const std::jthread summer([&] {
    if (rank != 0) std::this_thread::sleep_for(2s);
    static_cast<void>(runner.run({ones}));
  });
  if (rank != 0) return "ok";
  std::this_thread::sleep_for(1s);
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    try {
      static_cast<void>(runner.run({ones}));
    } catch (const Error&) {
      _exit(0);
    }
    _exit(1);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status == 0 ? "ok" : text("the child ended with the status {}", status);
}

std::string play(const Context& context, std::string_view scenario, const char* folder) {
  const Communicator& ranks = context.options().communicator.value();
  if (scenario == "collectives") return check_collectives(context);
  if (scenario == "llama") return check_llama(context, folder);

  const OpsRunner runner = summing(context);
  static_cast<void>(refusal(runner, 4));
  const bool is_last = ranks.rank() == ranks.size() - 1;
  if (scenario == "other_shape") return refusal(runner, is_last ? 5 : 4);
  if (scenario == "empty_shape") return refusal(runner, is_last ? 0 : 4);
  if (scenario.starts_with("child_")) return sum_after_fork(runner, scenario == "child_sums");
  if (scenario == "forks_in_sum") return fork_during_sum(runner, ranks.rank());
  if (scenario == "finalises")
    return is_last && mpi_function<int()>("MPI_Finalize")() ? "no" : "ok";
  if (is_last && scenario == "leaves") report_on_leaving();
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
