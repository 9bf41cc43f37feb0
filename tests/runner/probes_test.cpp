#include <cmath>

#include "runner/fixtures.h"
#include "src/base/json.h"
#include "src/kernels/common/inspect.h"

#if RUNNER_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace runner::test {
namespace {

using Misdeed = std::function<void(const Arguments&, Stream)>;
using Probing = OnEachDevice;

void poke(const Arguments& arguments, const void* base, std::size_t offset, std::uint8_t byte,
          Stream stream) {
  void* address = const_cast<char*>(static_cast<const char*>(base)) + offset;
  arguments.problem.gpu != nullptr ? gpu::fill_bytes(address, byte, 1, stream)
                                   : static_cast<void>(std::memset(address, byte, 1));
}

/// Writes these bits over element [0, 2, 44] of a 16-bit output.
Misdeed writing(std::uint16_t bits) {
  return [bits](const Arguments& arguments, Stream stream) {
    poke(arguments, arguments.outputs[0], 600, bits & 0xffU, stream);
    poke(arguments, arguments.outputs[0], 601, bits >> 8U, stream);
  };
}

/// Twelve layers, with a kernel after layer 7 that copies its input and then misbehaves.
struct Planted {
  Planted(const Options& options, DType dtype, const Misdeed& misdeed)
      : runner(with_kernel(options, misdeed), transformer(12, dtype, Op("acme.same"))),
        plan(runner.setup_for({{"batch", 1}, {"tokens", 5}})),
        bindings(bindings_for(runner, plan, {random(runner.context(), dtype, {1, 5, 128}, 1)})) {}

  static Context with_kernel(const Options& options, const Misdeed& misdeed) {
    Context context(options);
    KernelDef kernel = same_kernel(options.device, "acme.planted");
    kernel.prepare = [](const Case&, const Choice&) { return Prepared::of(0); };
    kernel.launch = [misdeed, launch = kernel.launch](const Arguments& arguments, Stream stream) {
      launch(arguments, stream);
      misdeed(arguments, stream);
    };
    KernelDef plain = same_kernel(Device::cpu());
    plain.priority = 0;
    context.register_op(same_op());
    context.register_kernel(kernel);
    context.register_kernel(plain);
    return context;
  }

  void execute() const { runner.execute(plan, bindings); }

  OpsRunner runner;
  Plan plan;
  Bindings bindings;
};

TEST_P(Probing, OverflowNamesThePlantedKernelDirectlyAndUnderReplay) {
  const Options options{.device = device(), .overflow = Overflow::stop};
  for (const auto& [dtype, bits, counts] : {std::tuple(DType::f16, 0x7c00, "0 NaN and 1 Inf"),
                                            std::tuple(DType::bf16, 0xff80, "0 NaN and 1 Inf"),
                                            std::tuple(DType::bf16, 0x7fc0, "1 NaN and 0 Inf")}) {
    const Planted model(options, dtype, writing(bits));
    for (int run = 0; run < 3; ++run) {
      EXPECT_ERROR(model.execute(), Code::probe,
                   text("run {}: layer.7/planted (acme.planted:default)", run), counts,
                   "[0, 2, 44]", "its inputs were finite");
    }
    EXPECT_EQ(model.runner.context().statistics().captures, device().is_cuda() ? 1 : 0);
  }
  EXPECT_NO_THROW(Planted(options, DType::f16, writing(0x4000)).execute());
}

TEST_P(Probing, OverflowWarnsOnceForARunAndGoesOn) {
  const Messages messages;
  const Planted model(
      {.device = device(), .log_callback = messages.callback(), .overflow = Overflow::warn},
      DType::f16, writing(0x7c00));
  model.execute();
  EXPECT_THAT(messages.lines(), ElementsAre(HasSubstr("layer.7/planted")));
}

TEST_P(Probing, VerifyAcceptsAFusedSumThatCancels) {
  const Context context({.device = device(), .verify = true});
  Graph product;
  Graph graph;
  for (Graph* own : {&product, &graph}) {
    const Value x = own->input("x", DType::bf16, {4, 64});
    const Value y =
        own->add(ops::Linear{}, {x, own->constant("w", random(context, DType::bf16, {64, 64}, 1))});
    own->output("y", own == &product
                         ? own->add(ops::Mul{}, {y, -0.99})
                         : own->add(ops::Add{}, {y, own->input("r", DType::bf16, {4, 64})}));
  }
  const Tensor x = random(context, DType::bf16, {4, 64}, 2);
  EXPECT_NO_THROW(static_cast<void>(
      OpsRunner(context, graph).run({x, OpsRunner(context, product).run({x})[0]})));
}

TEST_P(Probing, VerifyNamesASlightlyWrongKernel) {
  const Options options{.device = device(), .verify = true};
  // Turns one f32 of 640 by less than a hundredth.
  const Misdeed nudge = [](const Arguments& arguments, Stream stream) {
    poke(arguments, arguments.outputs[0], 4 * 300 + 1, 0, stream);
  };
  EXPECT_ERROR(Planted(options, DType::f32, nudge).execute(), Code::probe,
               "layer.7/planted (acme.planted", "differs from the CPU reference", "[0, 2, 44]");
  EXPECT_NO_THROW(Planted(options, DType::f32, [](const Arguments&, Stream) {}).execute());
}

TEST_P(Probing, VerifyHoldsAUsersKernelForABuiltInOpToTheBuiltInOne) {
  const Messages messages;
  Context context({.device = device(), .log_callback = messages.callback(), .verify = true});
  KernelDef kernel = same_kernel(device());
  context.register_op(same_op());
  context.register_kernel(kernel);
  kernel.op = "mul";
  context.register_kernel(kernel);
  const auto times = [&](double factor) {
    Graph graph;
    graph.output(
        "y", graph.add(ops::Mul{},
                       {graph.call(same_twice(), {graph.input("x", DType::f32, {2})})[0], factor},
                       "scale"));
    return OpsRunner(context, graph).run({floats(context, {1, 2})});
  };
  EXPECT_NO_THROW(times(1));
  EXPECT_ERROR(times(1.001), Code::probe, "scale (acme.copy");
  EXPECT_THAT(messages.lines(), ElementsAre(HasSubstr("VERIFY skips acme.same")));
}

TEST_P(Probing, GuardNamesEachStrayWrite) {
  const auto execute = [&](const Misdeed& misdeed) {
    Planted({.device = device(), .guard = true}, DType::f16, misdeed).execute();
  };
  EXPECT_ERROR(execute([](const Arguments& a, Stream s) { poke(a, a.outputs[0], 1280, 0, s); }),
               Code::probe, "layer.7/planted (acme.planted",
               "wrote past the end of 'layer.7/planted'");
  EXPECT_ERROR(
      execute([](const Arguments& a, Stream s) { poke(a, a.output<char>(0) - 1, 0, 0, s); }),
      Code::probe, "wrote before the start");
  EXPECT_ERROR(execute([](const Arguments& a, Stream s) { poke(a, a.inputs[0], 77, 0x7b, s); }),
               Code::probe, "layer.7/planted", "changed its input 'layer.7/");
  EXPECT_ERROR(execute([](const Arguments& a, Stream) { ++const_cast<int&>(a.data<int>()); }),
               Code::probe, "layer.7/planted", "launch data");
  const void* elsewhere = nullptr;
  const Planted model({.device = device(), .guard = true}, DType::f16,
                      [&](const Arguments& a, Stream s) { poke(a, elsewhere, 1279, 0x7b, s); });
  elsewhere = model.bindings.inputs[0].data();
  EXPECT_ERROR(model.execute(), Code::probe, "layer.7/planted", "the live tensor 'x'");
}

TEST_P(Probing, GuardPoisonsWhatAKernelLeavesUnwritten) {
  Context context({.device = device(), .guard = true});
  KernelDef idle = same_kernel(device());
  idle.launch = [](const Arguments&, Stream) {};
  context.register_op(same_op());
  context.register_kernel(idle);
  EXPECT_THAT(OpsRunner(context, same_twice()).run({floats(context, {1, 2})})[0].to_vector<float>(),
              testing::Each(testing::IsNan()));
}

/// Each probe alone, and then all together.
std::vector<Options> every_probe(Device device, const TempDir& folder) {
  const std::vector<std::pair<std::string, std::string>> settings{{"sync", "graph"},
                                                                  {"sync", "op"},
                                                                  {"sync", "kernel"},
                                                                  {"overflow", "stop"},
                                                                  {"dump", folder / "dump"},
                                                                  {"verify", "on"},
                                                                  {"guard", "on"},
                                                                  {"trace", folder / "trace.json"},
                                                                  {"nvtx", "on"}};
  std::vector<Options> all(settings.size() + 1, {.device = device});
  for (std::size_t i = 0; i < settings.size(); ++i) {
    for (Options* options : {&all[i], &all.back()})
      set_option(*options, settings[i].first, settings[i].second);
  }
  return all;
}

TEST_P(Probing, NoProbeChangesABitOrAdvancesAStateTwice) {
  const TempDir folder;
  const Context plain({.device = device()});
  for (const Options& options : every_probe(device(), folder)) {
    const Context context(options);
    const OpsRunner runner(context, transformer(2));
    for (const int tokens : {1, device().is_cuda() ? 300 : 9}) {
      const Tensor x = random(plain, DType::bf16, {1, tokens, 128}, 1);
      const Plan plan = runner.setup({x});
      const Bindings bindings = bindings_for(runner, plan, {x});
      for (int run = 0; run < 2; ++run) runner.execute(plan, bindings).check();
      EXPECT_TRUE(bits_of(bindings.outputs[0]) ==
                  bits_of(OpsRunner(plain, transformer(2)).run({x})[0]));
    }
    const Tensor count = floats(plain, {5});
    EXPECT_THAT(OpsRunner(context, counter()).run({}, {count})[0].to_vector<float>(),
                ElementsAre(5));
    EXPECT_THAT(count.to_vector<float>(), ElementsAre(6));
  }
}

TEST_P(Probing, ATraceHoldsThePhasesAndEachKernelAndTheStatisticsAgree) {
  const TempDir folder;
  Context context({.device = device(), .trace = folder / "trace.json"});
  const OpsRunner runner(context, transformer(1));
  const Tensor x = random(context, DType::bf16, {1, 9, 128}, 1);
  const Plan plan = runner.setup({x});
  const Bindings bindings = bindings_for(runner, plan, {x});
  for (int run = 0; run < 3; ++run) runner.execute(plan, bindings);
  std::map<std::string, std::vector<double>> durations;
  const JsonField trace = parse_json(read_file(folder / "trace.json"));
  for (const JsonField& event : trace.array("")) {
    if (const auto duration = event.find("dur"))
      durations[event.at("name", "").string("")].push_back(duration->number(""));
  }
  for (const std::string& path : paths_of(plan)) {
    EXPECT_THAT(durations[path], testing::AllOf(testing::SizeIs(3), testing::Each(testing::Gt(0))))
        << path;
  }
  const SetupTimes times = context.statistics().setup_seconds;
  EXPECT_NEAR(durations.at("setup").at(0), 1e6 * times.total, 0.01);
  EXPECT_NEAR(durations.at("inference").at(0), 1e6 * times.inference, 0.01);
  EXPECT_NEAR(durations.at("solver").at(0), 1e6 * times.solver, 0.01);
  EXPECT_GT(times.choice, 0);
  EXPECT_GT(times.total, times.inference + times.choice + times.solver);
  context.reset_statistics();
  EXPECT_EQ(context.statistics().setup_seconds.total, 0);
  EXPECT_ERROR(Context({.device = device(), .trace = folder / "no/such/trace.json"}), Code::io,
               "trace");
}

struct Recorder : Observer {
  void begin(const RunEvent& event) override { calls.push_back(text("begin {}", event.run)); }
  void before(const NodeEvent& event) override { calls.push_back(event.inputs.begin()->name); }
  void after(const NodeEvent& event) override {
    calls.push_back(text("{} = {}", event.node.path, event.outputs[0].to_vector<float>()[0]));
  }
  void end(const RunEvent& /*event*/) override { calls.emplace_back("end"); }

  std::vector<std::string> calls;
};

TEST_P(Probing, AUsersObserverSeesEveryNodeOfEveryRun) {
  const auto recorder = std::make_shared<Recorder>();
  const Context context({.device = device(), .launch = Launch::graph, .observers = {recorder}});
  Graph graph;
  graph.output("y", graph.add(ops::Neg{}, {graph.input("x", DType::f32, {1})}, "minus"));
  const OpsRunner runner(context, graph);
  for (const float x : {2, 3}) static_cast<void>(runner.run({floats(context, {x})}));
  EXPECT_THAT(recorder->calls, ElementsAre("begin 0", "x", "minus = -2", "end", "begin 1", "x",
                                           "minus = -3", "end"));
}
INSTANTIATE_ON_EACH_DEVICE(Probing);

TEST(Probes, AnIllegalAddressIsBlamedOnItsNode) {
  SKIP_WITHOUT_GPU();
  // In a process of its own, since it leaves the GPU unusable.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto report = [](Sync sync) {
    const Planted model({.device = Device::cuda(), .sync = sync}, DType::f16,
                        [](const Arguments& arguments, Stream stream) {
                          inspect::checksum_on_gpu(reinterpret_cast<const void*>(0x1000), 64,
                                                   arguments.output<std::uint64_t>(0), stream);
                        });
    try {
      model.execute();
    } catch (const Error& error) {
      std::fputs(error.what(), stderr);
      std::_Exit(error.code() == Code::device ? 0 : 1);
    }
  };
  const char* node =
      R"(layer.7/planted \(acme.planted:default\).*f16\[1, 5, 128\].*illegal memory access)";
  EXPECT_EXIT(report(Sync::kernel), testing::ExitedWithCode(0), node);
  EXPECT_EXIT(report(Sync::op), testing::ExitedWithCode(0), node);
  EXPECT_EXIT(report(Sync::graph), testing::ExitedWithCode(0),
              "transformer.*illegal memory access.*this error is sticky");
}

TEST(Probes, InsideACallersCaptureThoseThatWaitSayThatTheyAreSkipped) {
  SKIP_WITHOUT_GPU();
  const TempDir folder;
  const Messages messages;
  Options options = every_probe(Device::cuda(), folder).back();
  options.log_callback = messages.callback();
  const Planted model(options, DType::f16, writing(0x7c00));
  const auto stream = model.runner.context().create_stream();
#if RUNNER_WITH_CUDA
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t own = nullptr;
  ASSERT_EQ(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal), cudaSuccess);
  const Enqueued first = model.runner.execute(model.plan, model.bindings, stream.get());
  ASSERT_EQ(cudaStreamEndCapture(stream.get(), &graph), cudaSuccess);
  ASSERT_EQ(cudaGraphInstantiate(&own, graph), cudaSuccess);
  ASSERT_EQ(cudaGraphLaunch(own, stream.get()), cudaSuccess);
  EXPECT_ERROR(first.check(), Code::probe, "layer.7/planted", "1 Inf");
  EXPECT_NO_THROW(first.check());
  EXPECT_THAT(messages.lines(), testing::UnorderedElementsAre(
                                    HasSubstr("SYNC is skipped"), HasSubstr("DUMP is skipped"),
                                    HasSubstr("VERIFY is skipped"), HasSubstr("GUARD is skipped"),
                                    HasSubstr("TRACE is skipped")));
  cudaGraphExecDestroy(own);
  cudaGraphDestroy(graph);
#endif
}

TEST(Probes, OverflowReachesTheLastOfTwoBillionElements) {
  SKIP_WITHOUT_GPU();
  if (list_gpus()[0].memory_bytes < std::size_t{12} << 30) GTEST_SKIP() << "needs a GPU of 12 GiB";
  const Context context({.device = Device::cuda(), .overflow = Overflow::stop});
  Graph graph;
  graph.output("y", graph.add(ops::Mul{}, {graph.input("x", DType::f16, {4194305, 512}), 2}));
  const Tensor x = context.zeros(DType::f16, {4194305, 512});
  copy(x.view({DType::f16, {1}}, x.bytes() - 2),
       Tensor::from<float>({1}, {60'000}).cpu(DType::f16));
  EXPECT_ERROR(OpsRunner(context, graph).run({x}), Code::probe, "1 Inf", "[4194304, 511]",
               "its inputs were finite");
}

}  // namespace
}  // namespace runner::test
