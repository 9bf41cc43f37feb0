#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <set>
#include <string>

#include "ops/cases/tables.h"
#include "ops/harness/guarded.h"
#include "ops/harness/harness.h"
#include "runner/kernel.h"
#include "runner/op_def.h"
#include "src/base/format.h"
#include "support/devices.h"

namespace runner::test {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr bool sanitized = true;
#else
constexpr bool sanitized = false;
#endif

std::string setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

/// docs/internals/op-tests.md explains the variables.
HarnessOptions options_for(Device device) {
  return {.device = device,
          .guards = setting("OPS_GUARDS", sanitized ? "0" : "1") != "0",
          .cases = setting("OPS_CASES", "*"),
          .kernels = setting("OPS_KERNELS", "*"),
          .without = setting("OPS_WITHOUT", "")};
}

/// What this process has run on one backend.
struct History {
  std::set<std::string_view> tables;
  std::map<std::string, std::size_t> runs;

  static History& of(Device device) {
    static std::map<Backend, History> all;
    return all[device.backend];
  }
};

/// Returns the number of kernel runs.
std::size_t run_table(const TableEntry& entry, Device device) {
  const std::size_t most_shown = std::stoul(setting("OPS_SHOW", "20"));
  Table table;
  entry.fill(table);
  Harness harness(options_for(device));
  std::size_t failures = 0;
  for (const OpCase& op_case : table.cases) {
    const std::vector<std::string> problems = harness.run(op_case);
    const std::string fatal = problems.empty() ? "" : lasting_error(device);
    for (const std::string& problem : problems) {
      if (++failures <= most_shown || !fatal.empty()) ADD_FAILURE() << problem;
    }
    if (!fatal.empty()) {
      ADD_FAILURE() << "The GPU is unusable from here on: " << fatal;
      break;
    }
  }

  History& history = History::of(device);
  history.tables.insert(entry.name);
  std::size_t total = 0;
  for (const auto& [kernel, runs] : harness.runs()) {
    history.runs[kernel] += runs;
    total += runs;
  }
  std::puts(text("{}: {} cases, {} kernel runs, {} failures", entry.name, table.cases.size(), total,
                 failures)
                .c_str());
  EXPECT_EQ(failures, 0U);
  return total;
}

bool is_filtered() {
  return setting("OPS_CASES", "*") != "*" || setting("OPS_KERNELS", "*") != "*" ||
         !setting("OPS_WITHOUT", "").empty();
}

class Ops : public testing::TestWithParam<std::tuple<Backend, std::size_t>> {
 public:
  static std::string name_of(const testing::TestParamInfo<ParamType>& info) {
    const auto [backend, table] = info.param;
    return text("{}_{}", tables[table].name, backend == Backend::cuda ? "cuda" : "cpu");
  }
};

TEST_P(Ops, MatchTheReference) {
  const auto [backend, table] = GetParam();
  if (backend == Backend::cuda) {
    SKIP_WITHOUT_GPU();
  }
  const std::size_t runs = run_table(tables[table], {backend});
  if (runs == 0 && is_filtered()) GTEST_SKIP() << "the OPS_ variables leave nothing here";
  EXPECT_GT(runs, 0U);
}

INSTANTIATE_TEST_SUITE_P(, Ops,
                         testing::Combine(testing::Values(Backend::cpu, Backend::cuda),
                                          testing::Range<std::size_t>(0, tables.size())),
                         Ops::name_of);

/// Those take a communicator, and are tested in tests/parallel.
bool is_collective(const std::string& name) {
  static const std::vector<OpDef> known = Context({.device = Device::cpu()}).ops();
  return name == "ranks_agree" || std::ranges::any_of(known, [&](const OpDef& op) {
           return op.name == name && op.collective;
         });
}

/// Whether the kernel takes no case at all on this machine's GPU.
bool needs_other_gpu(const KernelDef& kernel) {
  static const std::set<std::string> of_sm90{
      "cuda.gemm_tiles",           "cuda.gemm_wide",         "cuda.gemm_narrow",
      "cuda.gemm_skinny",          "cuda.conv_warpgroup",    "cuda.router",
      "cuda.attention_persistent", "cuda.attention_one_pass"};
  const bool is_scaled_by_cublas = kernel.op == "scaled_linear" && kernel.name == "cublaslt.matmul";
  if (kernel.name == "cuda.gemm_rescaled") return list_gpus()[0].compute_capability < 89;
  return (of_sm90.contains(kernel.name) || is_scaled_by_cublas) &&
         list_gpus()[0].compute_capability != 90;
}

using Coverage = OnEachDevice;

TEST_P(Coverage, EveryOpHasACase) {
  Table table;
  for (const TableEntry& entry : tables) entry.fill(table);
  std::set<std::string> covered;
  for (const OpCase& op_case : table.cases) {
    for (const Step& step : op_case.steps) covered.insert(step.op.name);
  }
  const std::vector<OpDef> known = Context({.device = device()}).ops();
  EXPECT_FALSE(known.empty());
  for (const OpDef& op : known) {
    const bool has_no_kernel = op.name == "read_sizes" || op.name == "if" || op.name == "loop";
    EXPECT_TRUE(has_no_kernel || is_collective(op.name) || covered.contains(op.name))
        << op.name << " has no case";
  }
}

TEST_P(Coverage, EveryKernelRan) {
  if (is_filtered()) GTEST_SKIP() << "the OPS_ variables leave some out";
  const std::vector<KernelDef> kernels = Context({.device = device()}).kernels();
  History& history = History::of(device());
  const auto idle = [&] {
    std::vector<std::string> keys;
    for (const KernelDef& kernel : kernels) {
      const std::string key = kernel_key(kernel.op, kernel.name);
      if (!history.runs.contains(key) && !is_collective(kernel.op) && !needs_other_gpu(kernel))
        keys.push_back(key);
    }
    return join(keys);
  };
  // Makes up for tables that a filter, a shard or a shuffle has kept from running first.
  for (const TableEntry& entry : tables) {
    if (!history.tables.contains(entry.name) && !idle().empty()) run_table(entry, device());
  }
  EXPECT_FALSE(kernels.empty());
  EXPECT_EQ(idle(), "");
  for (const auto& [kernel, runs] : history.runs)
    std::puts(text("{:7} runs of {}", runs, kernel).c_str());
}

INSTANTIATE_ON_EACH_DEVICE(Coverage);

}  // namespace
}  // namespace runner::test
