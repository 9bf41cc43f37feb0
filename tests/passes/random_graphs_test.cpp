#include <cstdio>
#include <cstdlib>

#include "passes/flat.h"
#include "passes/graph_maker.h"
#include "passes/random_graph.h"
#include "runner/fixtures.h"
#include "tools/tolerance.h"

// docs/internals/op-tests.md explains the test and its variables.
namespace runner::test {
namespace {

using mem::Strategy;

#ifdef __SANITIZE_ADDRESS__
constexpr std::uint64_t usual_count = 16;
#else
constexpr std::uint64_t usual_count = 48;
#endif

std::uint64_t setting(const char* name, std::uint64_t otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::stoull(value) : otherwise;
}

/// The outputs and states after one run, in a workspace of NaN.
TensorMap results_of(const OpsRunner& runner, const TensorMap& inputs, const TensorMap& states) {
  const Context& context = runner.context();
  Bindings bindings;
  for (const auto& [name, tensor] : inputs)
    bindings.inputs.push_back({name, context.to_device(tensor)});
  for (const auto& [name, tensor] : states) {
    bindings.states.push_back({name, context.empty(tensor.desc())});
    copy(bindings.states.at(name), tensor);
  }
  const Plan plan = runner.setup(bindings.inputs, bindings.states);
  bindings.outputs = plan.allocate_outputs();
  const std::vector<std::uint8_t> poison(plan.workspace_bytes(), 0xff);
  bindings.workspace = context.to_device(Tensor::from({std::ssize(poison)}, poison));
  runner.execute(plan, bindings).check();
  TensorMap results;
  for (const TensorList* list : {&bindings.outputs, &bindings.states}) {
    for (const auto& [name, tensor] : *list) results.emplace(name, tensor.cpu());
  }
  return results;
}

class RandomGraphs : public OnEachDevice {
 protected:
  /// With or without fusion: first the plainest context, and then those that must give its bits.
  [[nodiscard]] std::vector<Context> contexts(bool fuse) const {
    std::vector<Context> all;
    const auto add = [&](Launch launch, Strategy solver) {
      // The disk spares all but the first context from compiling.
      all.emplace_back(Options{.device = device(),
                               .launch = launch,
                               .dependent_launch = !all.empty(),
                               .fuse = fuse,
                               .mem_solver = solver,
                               .deterministic = true,
                               .cache_dir = cache_.path()});
    };
    for (const Strategy solver : {Strategy::none, Strategy::first_fit, Strategy::greedy,
                                  Strategy::exact, Strategy::automatic}) {
      add(Launch::stream, solver);
    }
    add(Launch::graph, Strategy::automatic);
    return all;
  }

  void check(const RandomGraph& random, const DimValues& dims, const std::vector<Context>& family) {
    const TensorMap inputs = random.tensors(random.graph.inputs(), dims);
    const TensorMap states = random.tensors(random.graph.states(), dims);
    const auto results_on = [&](const Context& context) {
      return results_of(OpsRunner(context, random.graph), inputs, states);
    };
    const TensorMap plainest = results_on(family[0]);
    for (const auto& [name, expected] : results_on(reference)) {
      const double error = relative_error(plainest.at(name), expected);
      worst[random.dtype] = std::max(worst[random.dtype], error);
      ASSERT_LE(error, tools::tolerance_of(random.dtype))
          << name << " with FUSE " << family[0].options().fuse;
    }
    for (std::size_t i = 1; i < family.size(); ++i) {
      for (const auto& [name, actual] : results_on(family[i])) {
        ASSERT_TRUE(bits_of(actual) == bits_of(plainest.at(name)))
            << name << " in context " << i << " with FUSE " << family[i].options().fuse;
      }
    }
  }

  void count_fusions(const FlatNode& node) {
    if (!node.parts.empty()) ++fusions[node.op.name];
    for (const FlatNode& part : node.parts) count_fusions(part);
  }

  const Context reference{{.device = Device::cpu(), .fuse = false, .mem_solver = Strategy::none}};
  std::map<std::string, int> fusions;
  std::map<DType, double> worst;

 private:
  TempDir cache_;
};

TEST_P(RandomGraphs, AgreeAcrossFusionSolversLaunchModesAndBackends) {
  const std::uint64_t first = setting("RANDOM_GRAPHS_FIRST", 0);
  const std::uint64_t count = setting("RANDOM_GRAPHS", usual_count);
  const std::vector<Context> fused = contexts(true);
  const std::vector<Context> apart = contexts(false);
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    const RandomGraph random(seed);
    Dice dice(seed);
    // Few rows and many take different kernels.
    const std::int64_t batch = dice.pick({1, 2, 3});
    const std::int64_t tokens = dice.pick<std::int64_t>({1, 1, 2, 7, 16, RandomGraph::most_tokens});
    const DimValues dims{{"batch", batch}, {"tokens", tokens}};
    EXPECT_NO_THROW({
      check(random, dims, apart);
      check(random, dims, fused);
      for (const FlatNode& node : after_passes(fused[0], random.graph).nodes) count_fusions(node);
    });
    ASSERT_FALSE(HasFailure()) << text(
        "RANDOM_GRAPHS_FIRST={} RANDOM_GRAPHS=1, at batch {} and tokens {}:\n{}", seed, batch,
        tokens, graph_to_json(random.graph));
  }
  for (const auto& [dtype, error] : worst)
    std::puts(text("the worst error in {} is {:.2g}", dtype, error).c_str());
  for (const auto& [op, times] : fusions) std::puts(text("{:6} of {}", times, op).c_str());

  if (count < usual_count) return;
  for (const char* op :
       {"elementwise_chain", "fused_linear", "fused_matmul", "fused_qkv", "gated",
        "rope_cache_write", "add_rms_norm", "add_layer_norm", "fused_conv", "row_region"})
    EXPECT_GT(fusions[op], 0) << op;
  if (!device().is_cuda()) return;
  EXPECT_GT(fused[0].statistics().launches["nvrtc.chain"], 0);
  EXPECT_GT(fused[0].statistics().launches["nvrtc.rows"], 0);
  EXPECT_EQ(fused[0].statistics().captures, 0);
  EXPECT_EQ(fused.back().statistics().captures, count);
}
INSTANTIATE_ON_EACH_DEVICE(RandomGraphs);

}  // namespace
}  // namespace runner::test
