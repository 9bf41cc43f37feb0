#include "src/base/fork.h"

#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <thread>

#include "runner/fixtures.h"

// A child of fork() works on the CPU or gets an error. It never waits for a thread that it lacks.
namespace runner::test {
namespace {

/// Whether `work` returns true in a child, and in good time.
template <class Work>
bool succeeds_in_child(const Work& work) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    try {
      _exit(work() ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

Graph doubling() {
  Graph graph;
  graph.output("y", graph.add(ops::Mul{}, {graph.input("x", DType::f32, {"n"}), 2}));
  return graph;
}

bool doubles(const OpsRunner& runner, std::size_t count) {
  return runner.run({floats(runner.context(), Floats(count, 3))})[0].to_vector<float>() ==
         Floats(count, 6);
}

TEST(Fork, AChildSetsUpWhatAnotherThreadWasSettingUp) {
  Context context({.device = Device::cpu()});
  std::latch inside(1);
  std::latch may_leave(1);
  KernelDef kernel = same_kernel(Device::cpu());
  kernel.prepare = [&, parent = getpid()](const Case&, const Choice&) {
    if (getpid() == parent) {
      inside.count_down();
      may_leave.wait();
    }
    return Prepared{};
  };
  context.register_op(same_op());
  context.register_kernel(kernel);
  const OpsRunner runner(context, same_twice());
  const Tensor x = floats(context, {1, 2});
  const std::jthread other([&] { static_cast<void>(runner.setup({x})); });
  inside.wait();
  EXPECT_TRUE(
      succeeds_in_child([&] { return runner.run({x})[0].to_vector<float>() == Floats{1, 2}; }));
  may_leave.count_down();
}

TEST(Fork, AChildUsesAndDestroysAContextWhoseThreadsHaveStarted) {
  constexpr std::size_t many = 1 << 20;
  std::optional<OpsRunner> runner(OpsRunner(Context({.device = Device::cpu()}), doubling()));
  ASSERT_TRUE(doubles(*runner, many));
  for (const bool uses : {false, true}) {
    EXPECT_TRUE(succeeds_in_child([&] {
      const bool right = !uses || doubles(*runner, many);
      runner.reset();
      return right;
    }));
  }
}

TEST(Fork, ALockThatWasHeldIsAnErrorInTheChild) {
  Mutex mutex;
  std::jthread([&] { mutex.lock(); }).join();
  EXPECT_TRUE(succeeds_in_child([&] {
    return static_cast<bool>(throws([&] { mutex.lock(); }, Code::unsupported, {"fork"}));
  }));
}

TEST(Fork, AtAnyMomentANewContextWorksAndAnInheritedOneAnswers) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "AddressSanitizer's allocator may itself be left locked by a fork";
#endif
  const Options options{.device = Device::cpu()};
  const OpsRunner shared(Context(options), doubling());
  const std::jthread busy([&](const std::stop_token& stop) {
    for (std::size_t count = 1; !stop.stop_requested(); ++count) {
      doubles(count % 64 == 0 ? OpsRunner(Context(options), doubling()) : shared, count % 4096);
    }
  });
  for (std::size_t trial = 0; trial < 60 && !HasFailure(); ++trial) {
    EXPECT_TRUE(succeeds_in_child([&] {
      if (!doubles(OpsRunner(Context(options), doubling()), trial)) return false;
      try {
        return doubles(shared, trial);
      } catch (const Error& error) {
        return error.code() == Code::unsupported;
      }
    }));
  }
}

TEST(Fork, AChildIsRefusedTheGpuAndKeepsTheCpu) {
  SKIP_WITHOUT_GPU();
  std::optional<OpsRunner> runner(OpsRunner(Context({.device = Device::cuda()}), doubling()));
  ASSERT_TRUE(doubles(*runner, 3));
  EXPECT_TRUE(succeeds_in_child([&] {
    const bool refused = throws([&] { doubles(*runner, 3); }, Code::device, {"forked"}) &&
                         throws([] { Device::best(); }, Code::device, {"forked"});
    runner.reset();
    return refused && doubles(OpsRunner(Context({.device = Device::cpu()}), doubling()), 3);
  }));
  EXPECT_TRUE(doubles(*runner, 4));
}

}  // namespace
}  // namespace runner::test
