#include <thread>

#include "runner/fixtures.h"
#include "src/device/shared_library.h"

#if RUNNER_WITH_CUDA
#include <cuda_runtime_api.h>
#endif
#if RUNNER_WITH_CUDNN
#include "src/device/cuda/stubs.h"
#include "src/kernels/cuda/primitives/cudnn_handle.h"
RUNNER_STUB(cudnn, cudnnGetStream)
#endif

// How the runner behaves in someone else's process.
namespace runner::test {
namespace {

using Guest = OnEachDevice;

TEST_P(Guest, PointersMayChangeOnEveryCall) {
  const Context context({.device = device()});
  const OpsRunner runner(context, transformer(2));
  const OpsRunner direct(Context({.device = device(), .launch = Launch::stream}), transformer(2));
  const Plan plan = runner.setup_for({{"batch", 2}, {"tokens", 20}});
  const auto fresh = [&] { return bindings_for(runner, plan, {context.empty(plan.inputs()[0])}); };
  const std::array sets{fresh(), fresh()};
  std::uint64_t seed = 0;
  for (const int which : {0, 0, 0, 1, 1, 1, 0, 1}) {
    const Bindings& own = sets.at(which);
    const std::string other = seed < 4 ? "" : bits_of(sets.at(1 - which).outputs[0]);
    random_fill(own.inputs[0], ++seed);
    runner.execute(plan, own).check();
    EXPECT_TRUE(bits_of(own.outputs[0]) == bits_of(direct.run(own.inputs)[0])) << seed;
    EXPECT_TRUE(other.empty() || other == bits_of(sets.at(1 - which).outputs[0])) << seed;
  }
  EXPECT_EQ(context.statistics().captures, device().is_cuda() ? 2 : 0);
  EXPECT_EQ(direct.context().statistics().captures, 0);
}

TEST_P(Guest, MoreAddressesThanTheCacheHoldsStillWork) {
  const Context context({.device = device(), .launch = Launch::graph});
  const OpsRunner runner(context, counter());
  const Plan plan = runner.setup_for({{"n", 4}});
  const Tensor all = context.zeros(DType::f32, {100, 4});
  Bindings bindings = bindings_for(runner, plan, {});
  for (int step = 0; step < 300; ++step) {
    bindings.states = {all.view(plan.states()[0], step % 100 * 16)};
    runner.execute(plan, bindings);
  }
  EXPECT_THAT(all.to_vector<float>(), testing::Each(3));
}

TEST_P(Guest, BadBindingsAreRefusedBeforeAnythingLaunches) {
  const Context context({.device = device()});
  const OpsRunner runner(context, transformer(1));
  const Tensor x = random(context, DType::bf16, {1, 4, 128}, 1);
  const Plan plan = runner.setup({x});
  const Bindings good = bindings_for(runner, plan, {x});
  const auto with_workspace = [&](std::size_t offset, std::size_t bytes) {
    const Tensor memory = context.allocate(plan.workspace_bytes() + 1);
    const Workspace workspace(static_cast<char*>(memory.data()) + offset, bytes, device());
    return runner.execute(plan, {good.inputs, {}, good.outputs, workspace});
  };
  const auto with = [&](const TensorList& inputs, const TensorList& outputs) {
    return runner.execute(plan, {inputs, {}, outputs, good.workspace});
  };
  EXPECT_ERROR(with_workspace(0, plan.workspace_bytes() - 1), Code::argument, "workspace", "needs");
  EXPECT_ERROR(with_workspace(1, plan.workspace_bytes()), Code::argument, "workspace", "aligned");
  EXPECT_ERROR(with({context.empty(DType::bf16, {1, 5, 128})}, good.outputs), Code::shape, "'x'",
               "[1, 4, 128]");
  EXPECT_ERROR(with({context.empty(DType::f16, {1, 4, 128})}, good.outputs), Code::dtype, "'x'");
  EXPECT_ERROR(with({x}, {}), Code::argument, "'y' is missing");
  EXPECT_ERROR(with({x}, {x}), Code::argument, "'y'", "overlaps", "'x'");
  EXPECT_ERROR(with({x}, {good.workspace.memory.view(x.desc())}), Code::argument,
               "overlaps the workspace");
  EXPECT_ERROR(OpsRunner(context, counter()).execute(plan, good), Code::argument, "another runner");
  if (device().is_cuda()) {
    EXPECT_ERROR(with({x.cpu()}, good.outputs), Code::argument, "'x' is on cpu");
  }
  EXPECT_THAT(context.statistics().launches, testing::IsEmpty());
  EXPECT_NO_THROW(runner.execute(plan, good).check());
}

TEST_P(Guest, ShiftedPointersAreRightOrNamed) {
  const Context context({.device = device()});
  Graph graph;
  const std::vector<std::string> names{"x", "weight", "bias"};
  const std::vector<Operand> operands{graph.input("x", DType::f16, {"rows", 64}),
                                      graph.input("weight", DType::f16, {32, 64}),
                                      graph.input("bias", DType::f16, {32})};
  graph.output("y", graph.add(ops::Linear{}, operands));
  const OpsRunner runner(context, graph);
  for (const int rows : {1, 40}) {
    const std::vector aligned{random(context, DType::f16, {rows, 64}, 1),
                              random(context, DType::f16, {32, 64}, 2),
                              random(context, DType::f16, {32}, 3)};
    const Plan plan = runner.setup(aligned);
    const Tensor expected = runner.run(aligned)[0];
    for (std::size_t i = 0; i < aligned.size(); ++i) {
      std::vector<Tensor> inputs = aligned;
      inputs[i] = shifted(context, inputs[i]);
      EXPECT_LT(relative_error(runner.run(inputs)[0], expected), 2e-3);
      EXPECT_ERROR(runner.execute(plan, bindings_for(runner, plan, inputs)), Code::shape,
                   text("'{}' is aligned to 2 bytes", names[i]));
    }
    const Tensor y = shifted(context, context.zeros(DType::f16, {rows, 32}));
    const Tensor workspace = context.allocate(1 << 20);
    EXPECT_ERROR(runner.execute(plan, {aligned, {}, {y}, workspace}), Code::shape,
                 "'y' is aligned");
    runner.execute(runner.setup(aligned, {}, {y}), {aligned, {}, {y}, workspace}).check();
    EXPECT_EQ(relative_error(y, expected), 0);
  }
}

TEST_P(Guest, AFaultIsReportedOnceAndTheRunnerLivesOn) {
  const Context context({.device = device()});
  Graph graph;
  const Value table = graph.constant("table", Tensor::from<float>({2, 1}, {5, 6}));
  graph.output("y",
               graph.add(ops::Embedding{}, {graph.input("ids", DType::i32, {1}), table}, "embed"));
  const OpsRunner runner(context, graph);
  const auto id = [](std::int32_t value) { return Tensor::from<std::int32_t>({1}, {value}); };
  EXPECT_ERROR(runner.run({id(2)}), Code::data, "embed", "index 2", "2 rows");

  const Tensor ids = context.to_device(id(-7));
  const Plan plan = runner.setup({ids});
  const Bindings bindings = bindings_for(runner, plan, {ids});
  const Execution execution = plan.bind(bindings);
  execution.launch();
  copy(ids, id(1));
  execution.launch();
  EXPECT_ERROR(execution.check(), Code::data, "index -7");
  execution.launch();
  EXPECT_NO_THROW(execution.check());
  EXPECT_THAT(bindings.outputs[0].to_vector<float>(), ElementsAre(6));
}

TEST_P(Guest, EightThreadsGetTheSerialResult) {
  const Context context(
      {.device = device(), .cache_plans = 2, .cache_local = 3, .cache_global = 5});
  const OpsRunner runner(context, transformer(2));
  std::vector<Tensor> inputs;
  std::vector<std::string> expected;
  for (const int tokens : {1, 3, 9, 17, device().is_cuda() ? 300 : 20}) {
    inputs.push_back(random(context, DType::bf16, {1, tokens, 128}, tokens));
    expected.push_back(bits_of(runner.run({inputs.back()})[0]));
  }
  std::atomic<int> wrong = 0;
  const auto work = [&](std::size_t first) {
    const auto stream = context.create_stream();
    for (std::size_t round = first; round < first + 10; ++round) {
      const std::size_t which = round % inputs.size();
      const Plan plan = runner.setup({inputs[which]});
      const Bindings bindings = bindings_for(runner, plan, {inputs[which]});
      for (int repeat = 0; repeat < 3; ++repeat)
        runner.execute(plan, bindings, stream.get()).check();
      wrong += bits_of(bindings.outputs[0]) == expected[which] ? 0 : 1;
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (std::size_t i = 0; i < 8; ++i) threads.emplace_back(work, i);
  threads.clear();
  EXPECT_EQ(wrong, 0);
}

TEST_P(Guest, AnExecutionKeepsEverythingAlive) {
  const Tensor x = random(Context({.device = device()}), DType::bf16, {1, 4, 128}, 1);
  Tensor y;
  const Execution execution = [&] {
    const OpsRunner runner(Context({.device = device()}), transformer(1));
    const Plan plan = runner.setup({x});
    const Bindings bindings = bindings_for(runner, plan, {x});
    y = bindings.outputs[0];
    return plan.bind(bindings);
  }();
  std::jthread([&] {
    execution.launch();
    execution.check();
  }).join();
  EXPECT_TRUE(bits_of(y) ==
              bits_of(OpsRunner(Context({.device = device()}), transformer(1)).run({x})[0]));
}

TEST_P(Guest, MemoryComesFromTheCallersAllocator) {
  const auto allocator = std::make_shared<TestAllocator>(device());
  {
    const Context context({.device = device(), .allocator = allocator});
    const Graph graph = transformer(3);
    const OpsRunner runner(context, graph);
    const OpsRunner second(context, graph);
    EXPECT_EQ(allocator->held.size(), device().is_cuda() ? 4 : 0) << "one copy of each weight";
    const Tensor x = context.zeros(DType::bf16, {1, 4, 128});
    allocator->countdown = 0;
    EXPECT_ERROR(runner.run({x}), Code::memory, "allocator");
    EXPECT_TRUE(allocator->held.contains(runner.run({x})[0].data()));
  }
  EXPECT_TRUE(allocator->held.empty());
}

TEST_P(Guest, AKernelThatThrowsIsNamedAndCanBeTriedAgain) {
  Context context({.device = device(), .launch = Launch::graph});
  const auto broken = std::make_shared<bool>(true);
  KernelDef kernel = same_kernel(device());
  kernel.launch = [broken, launch = kernel.launch](const Arguments& arguments, Stream stream) {
    if (*broken) throw std::runtime_error("out of luck");
    launch(arguments, stream);
  };
  context.register_op(same_op());
  context.register_kernel(kernel);
  const OpsRunner runner(context, same_twice());
  const Tensor x = floats(context, {1, 2});
  EXPECT_ERROR(runner.run({x}), Code::argument, "first", "acme.copy", "out of luck");
  *broken = false;
  EXPECT_THAT(runner.run({x})[0].to_vector<float>(), ElementsAre(1, 2));
}
INSTANTIATE_ON_EACH_DEVICE(Guest);

TEST(Libraries, AMissingLibraryOrSymbolIsNamed) {
  const SharedLibrary absent("Acme", "libacme-absent.so.7");
  EXPECT_FALSE(absent.loaded());
  EXPECT_ERROR(absent.symbol("f"), Code::library, "Acme", "libacme-absent.so.7");
  const SharedLibrary maths("The maths library", "libm.so.6");
  EXPECT_NE(maths.symbol("cos"), nullptr);
  EXPECT_ERROR(maths.symbol("acme_absent"), Code::library, "acme_absent", "libm.so.6");
}

TEST(Libraries, NothingFallsBackToTheCpuSilently) {
  EXPECT_EQ(Device::best().is_cuda(), has_gpu());
  EXPECT_THROW(Context({.device = Device::cuda(static_cast<int>(list_gpus().size()))}), Error);
  if (!has_gpu()) return;
  Context context({.device = Device::cuda()});
  context.register_op(same_op());
  context.register_kernel(same_kernel(Device::cpu()));
  EXPECT_ERROR(OpsRunner(context, same_twice()).setup_for({{"n", 1}}), Code::unsupported, "first",
               "no kernel on cuda:0");
}

#if RUNNER_WITH_CUDNN
TEST(Handles, AScopePutsTheStreamBackWhenAnErrorUnwinds) {
  SKIP_WITHOUT_GPU();
  const auto stream = Context({.device = Device::cuda()}).create_stream();
  cudnn::Handle handle;
  cudnnHandle_t raw = nullptr;
  const auto current = [&] {
    Stream own = nullptr;
    stub::cudnnGetStream(raw, &own);
    return own;
  };
  const auto fail_inside = [&] {
    std::optional<cudnn::Handle::Scope> first(std::in_place, handle, stream.get());
    const cudnn::Handle::Scope moved(std::move(*first));
    first.reset();
    raw = moved.get();
    EXPECT_EQ(current(), stream.get());
    throw Error(Code::device, "planted");
  };
  EXPECT_THROW(fail_inside(), Error);
  EXPECT_EQ(current(), nullptr);
}
#endif

TEST(Devices, EachCallRestoresTheCurrentOne) {
  SKIP_WITHOUT_GPU();
  if (list_gpus().size() < 2) GTEST_SKIP() << "needs two GPUs";
#if RUNNER_WITH_CUDA
  ASSERT_EQ(cudaSetDevice(0), cudaSuccess);
  const Context context({.device = Device::cuda(1)});
  static_cast<void>(
      OpsRunner(context, transformer(1)).run({random(context, DType::bf16, {1, 300, 128}, 1)}));
  int current = -1;
  cudaGetDevice(&current);
  EXPECT_EQ(current, 0);
#endif
}

}  // namespace
}  // namespace runner::test
