#include "parallel/checkpoint.h"
#include "tools/command.h"

// Several ranks, as processes on this host. On GPUs each takes its own.
namespace runner::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::Not;

/// Open MPI's. MPI keeps memory to the end.
constexpr const char* mpirun =
    "ASAN_OPTIONS=detect_leaks=0 LC_ALL=C timeout --verbose --kill-after 10 300 mpirun "
    "--allow-run-as-root --oversubscribe --bind-to none --mca btl self,tcp "
    "--mca btl_tcp_if_include lo";
/// The exit status cannot tell, since it is 137 also where a rank was killed.
constexpr const char* timed_out = "timeout: sending signal";

class Ranks : public testing::TestWithParam<std::tuple<Backend, int>> {
 public:
  static std::string name_of(const testing::TestParamInfo<ParamType>& info) {
    return text("{}_{}", std::get<0>(info.param) == Backend::cpu ? "cpu" : "cuda",
                std::get<1>(info.param));
  }

 protected:
  void SetUp() override {
    if (!build_info().mpi) GTEST_SKIP() << "needs MPI";
    if (std::get<0>(GetParam()) == Backend::cpu) return;
    SKIP_WITHOUT_GPU();
    if (std::ssize(list_gpus()) < count()) GTEST_SKIP() << "needs several GPUs";
  }

  static int count() { return std::get<1>(GetParam()); }
  static std::string backend() { return std::get<0>(GetParam()) == Backend::cpu ? "cpu" : "cuda"; }
  static std::string launcher() { return text("{} -n {}", mpirun, count()); }

  [[nodiscard]] Outcome play(const std::string& scenario,
                             const std::string& environment = "") const {
    const Outcome outcome =
        program(text("{} {} .", backend(), scenario), environment + " " + launcher());
    EXPECT_THAT(outcome.err, Not(HasSubstr(timed_out)));
    return outcome;
  }

  void expect_all_ok(const std::string& scenario, const std::string& environment = "") const {
    const Outcome outcome = play(scenario, environment);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    for (int rank = 0; rank < count(); ++rank) {
      EXPECT_THAT(outcome.out, HasSubstr(text("{}: ok\n", rank)));
    }
  }

  Command program{"test_ranks"};
  Command command;
};

TEST_P(Ranks, TheCollectivesAreRightUnderTuningAndProbesToo) {
  expect_all_ok("collectives");
  expect_all_ok("collectives", "OPSRUNNER_TUNE=measure OPSRUNNER_VERIFY=on OPSRUNNER_GUARD=on");
}

TEST_P(Ranks, ASpreadLlamaEqualsTheWholeOne) {
  for (const bool tied : {false, true}) {
    write_divisible_llama(program.folder, tied);
    expect_all_ok("llama");
  }
}

TEST_P(Ranks, GeneratePrintsOnceWhatOneRankPrints) {
  write_divisible_llama(command.folder);
  const std::string arguments =
      "generate . --ids 3,30,7 --ids 9 --max-new 9 --ignore-eos --dtype f32 --device " + backend();
  const std::string alone = command.expect(0, arguments).out;
  EXPECT_EQ(std::ranges::count(alone, ','), 16);
  const Outcome spread = command.expect(0, arguments + " --tensor-parallel", launcher());
  EXPECT_EQ(spread.out, alone);
  EXPECT_EQ(spread.err.find("tokens/s"), spread.err.rfind("tokens/s"));
}

TEST_P(Ranks, HeadsThatDoNotDivideAreRefusedByName) {
  write_config(command.folder, "qwen2", R"({"num_attention_heads": 6, "head_dim": 8})");
  const Outcome outcome = command.expect(
      2, "generate . --ids 1 --random 1 --tensor-parallel --device " + backend(), launcher());
  EXPECT_THAT(outcome.err,
              HasSubstr(text("num_key_value_heads is 1, which {} ranks do not divide", count())));
}

TEST_P(Ranks, RanksThatDisagreeOnAShapeSaySo) {
  for (const char* scenario : {"other_shape", "empty_shape"}) {
    EXPECT_THAT(play(scenario).out,
                testing::ContainsRegex("rank . disagrees with rank . on the collectives or their "
                                       "shapes; here the first takes \\[[450]\\]"));
  }
}

TEST_P(Ranks, ARankThatHangsOrLeavesIsAnErrorInTime) {
  for (const char* scenario : {"stuck", "leaves"}) {
    const Outcome outcome = play(scenario);
    EXPECT_EQ(outcome.status, 1) << outcome.err;
    EXPECT_THAT(outcome.out, HasSubstr("; failed: true; then: "));
    EXPECT_THAT(outcome.out, HasSubstr("the communicator has failed before"));
    if (backend() == "cpu") {
      EXPECT_THAT(outcome.out, HasSubstr(text("rank {} has not answered within 5 s", count() - 1)));
    }
  }
}

// mpirun may crash or hang if it has to kill a rank that is finalised.
TEST_P(Ranks, ARankThatLeavesIsNotFinalisedBeforeTheOthers) {
  EXPECT_THAT(play("leaves").out, HasSubstr("finalised: false"));
}

TEST_P(Ranks, TheHostMayFinaliseMpiOnSomeRanks) { expect_all_ok("finalises"); }

TEST_P(Ranks, AChildOfARankLeavesMpiAlone) {
  if (backend() != "cpu") GTEST_SKIP() << "a child cannot use its parent's GPU";
  expect_all_ok("child_ends");
  const Outcome outcome = play("child_sums");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("a child of fork cannot use MPI"));
  EXPECT_THAT(outcome.out, HasSubstr("0: ok\n"));
}

TEST_P(Ranks, AChildDoesNotWaitForItsParentsCollective) {
  if (backend() != "cpu") GTEST_SKIP() << "a child cannot use its parent's GPU";
  const Outcome outcome = play("forks_in_sum");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("0: ok\n"));
}

TEST_P(Ranks, ARankThatIsKilledEndsTheJob) {
  const Outcome outcome = play("killed");
  EXPECT_NE(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("signal 9"));
  EXPECT_THAT(outcome.out, Not(HasSubstr("nothing was thrown")));
}

TEST_P(Ranks, ALaunchThatStopsPartwayIsNeverPairedWithAnother) {
  const Outcome outcome = play("throws");
  EXPECT_THAT(outcome.out, HasSubstr("on purpose; failed: true; then: "));
  EXPECT_THAT(outcome.out, HasSubstr("the communicator has failed before"));
  EXPECT_THAT(outcome.out, Not(HasSubstr("nothing was thrown")));
}

INSTANTIATE_TEST_SUITE_P(, Ranks,
                         testing::Combine(testing::Values(Backend::cpu, Backend::cuda),
                                          testing::Values(2, 3)),
                         Ranks::name_of);

TEST(Checkpoints, SmolLm2OnThreeRanksGivesTheTokensOfTransformers) {
  const auto folder = downloaded_model("SmolLM2-135M-Instruct");
  if (!folder) GTEST_SKIP() << "needs the checkpoint that `make test` downloads";
  if (!build_info().mpi) GTEST_SKIP() << "needs MPI";
  const auto ids = [](const char* field) {
    return integers(recorded("SmolLM2-135M-Instruct", field));
  };
  std::vector<std::int64_t> expected = ids("new_ids");
  expected.resize(8);
  const std::string arguments =
      text("generate '{}' --ids {} --max-new 8 --dtype f32 --device cpu --tensor-parallel", *folder,
           join(ids("ids"), ","));
  EXPECT_EQ(Command().expect(0, arguments, text("{} -n 3", mpirun)).out,
            join(expected, ",") + "\n");
}

TEST(Mpi, RanksNeverShareAGpu) {
  if (!build_info().mpi) GTEST_SKIP() << "needs MPI";
  const Outcome outcome =
      Command("test_ranks")
          .expect(1, "cuda collectives", text("CUDA_VISIBLE_DEVICES=0 {} -n 2", mpirun));
  EXPECT_THAT(outcome.err, HasSubstr("runs 2 ranks, but a rank there sees"));
}

/// Starts two ranks, each with its own scenario.
std::string expect_owners_join(const char* first, const char* second) {
  const std::string launcher =
      text("{} -n 1 '{}' {} : -n 1", mpirun, bin_dir() / "test_mpi_owner", first);
  const Outcome outcome = Command("test_mpi_owner").expect(0, second, launcher);
  EXPECT_THAT(outcome.out, testing::AllOf(HasSubstr("0: ok\n"), HasSubstr("1: ok\n")));
  return outcome.out;
}

TEST(Mpi, AHostsOwnHookRunsAtFinalisation) {
  if (!build_info().mpi) GTEST_SKIP() << "needs MPI";
  expect_owners_join("hook", "hook");
}

TEST(Mpi, RanksMayTryAgainAfterATimeout) {
  if (!build_info().mpi) GTEST_SKIP() << "needs MPI";
  EXPECT_THAT(expect_owners_join("retry", "retry"), HasSubstr("0: joining the other ranks"));
}

TEST(Mpi, AHostMayInitialiseItOnSomeRanks) {
  if (!build_info().mpi) GTEST_SKIP() << "needs MPI";
  expect_owners_join("owns_it", "leaves_it");
}

TEST(Mpi, OnlyTensorParallelismNeedsIt) {
  const TempDir copy;
  fs::create_directories(copy / "bin");
  fs::create_directories(copy / "lib");
  fs::copy(bin_dir() / "opsrunner", copy / "bin");
  for (const fs::path& library : fs::directory_iterator(lib_dir())) {
    const std::string name = library.filename();
    if (name.starts_with("libopsrunner") && name != "libopsrunner_mpi.so")
      fs::copy(library, copy / "lib" / name, fs::copy_options::copy_symlinks);
  }
  const Command command(copy / "bin/opsrunner");
  write_divisible_llama(command.folder);
  const std::string arguments = "generate . --ids 1 --max-new 2 --device cpu";
  EXPECT_THAT(command.expect(0, arguments, "LD_DEBUG=files").err, Not(HasSubstr("libmpi")));
  EXPECT_THAT(command.expect(1, arguments + " --tensor-parallel").err, HasSubstr("MPI"));
}

}  // namespace
}  // namespace runner::test
