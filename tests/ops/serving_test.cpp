#include "runner/ops/serving.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <numeric>

#include "runner/runner.h"
#include "support/support.h"

// What the tables cannot say: about bits, distributions and errors.
namespace runner::test {
namespace {

using enum DType;
using Ids = std::vector<std::int64_t>;

Tensor list(const Ids& values) { return Tensor::from({std::ssize(values)}, values); }

Graph one_node(const Op& op, const std::vector<Tensor>& operands) {
  Graph graph;
  std::vector<Operand> values;
  values.reserve(operands.size());
  for (const Tensor& operand : operands) {
    values.emplace_back(graph.input("x" + std::to_string(values.size()), operand.dtype(),
                                    Dims(operand.shape().begin(), operand.shape().end())));
  }
  graph.output("y", graph.add(op, values, "node"));
  return graph;
}

Tensor run(const Context& context, const Op& op, const std::vector<Tensor>& operands) {
  TensorList inputs;
  for (const Tensor& operand : operands) inputs.push_back(operand);
  return OpsRunner(context, one_node(op, operands)).run(inputs)[0].cpu();
}

Tensor random(DType dtype, const Shape& shape, std::uint64_t seed) {
  const Tensor values = Tensor::host(f32, shape);
  random_fill(values, seed);
  return values.cpu(dtype);
}

/// Random, but for `filler` in the rows of the last axis that `unused` names.
template <class Unused>
Tensor filled(DType dtype, const Shape& shape, float filler, const Unused& unused) {
  std::vector<float> values = random(f32, shape, 5).to_vector<float>();
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (unused(i / shape.back())) values[i] = filler;
  }
  return Tensor::from(shape, values).cpu(dtype);
}

class Serving : public OnEachDevice {
 protected:
  /// With each of the node's kernels, NaN in the unused slots gives the bits that zeros give. The
  /// last sequence has no keys, so the last `blind` values are zeros.
  template <class Operands>
  static void expect_unused_slots_ignored(const Op& op, const Operands& operands,
                                          std::int64_t blind) {
    const std::vector<Tensor> clean = operands(0.F);
    const OpsRunner runner(Context({.device = device()}), one_node(op, clean));
    const Plan plan = runner.setup_for({});
    std::string last_kernel;
    for (const std::string& choice : runner.candidates(plan, 0)) {
      const std::string kernel = choice.substr(0, choice.find(':'));
      if (std::exchange(last_kernel, kernel) == kernel) continue;
      const Context context({.device = device(), .force = {{"node", choice}}});
      const Tensor expected = run(context, op, clean);
      const Tensor actual = run(context, op, operands(NAN));
      EXPECT_EQ(std::memcmp(actual.data(), expected.data(), actual.bytes()), 0) << choice;
      const std::vector<float> values = actual.to_vector<float>();
      EXPECT_EQ(std::count(values.end() - blind, values.end(), 0.F), blind) << choice;
      EXPECT_GT(std::abs(values[0]), 0) << choice;
    }
    EXPECT_NE(last_kernel, "");
  }
};
INSTANTIATE_ON_EACH_DEVICE(Serving);

TEST_P(Serving, UnusedSlotsOfADenseCacheChangeNoBit) {
  for (const DType dtype : {f32, bf16}) {
    for (const std::int64_t tokens : {1, 5}) {
      const auto operands = [&](float filler) {
        const Tensor cache = filled(dtype, {2, 2, 40, 64}, filler,
                                    [](std::int64_t row) { return row >= 80 || row % 40 >= 5; });
        return std::vector{random(dtype, {2, 8, tokens, 64}, 1), cache, cache, list({5, 0})};
      };
      expect_unused_slots_ignored(ops::Attention{true}, operands, tokens * 8 * 64);
    }
  }
}

TEST_P(Serving, UnusedSlotsOfPagesChangeNoBit) {
  for (const DType dtype : {f32, bf16}) {
    for (const std::int64_t tokens : {1, 5}) {
      const auto operands = [&](float filler) {
        const Tensor pool = filled(dtype, {3, 16, 2, 64}, filler,
                                   [](std::int64_t row) { return row < 32 || row >= 42; });
        std::vector all{random(dtype, {2 * tokens, 8, 64}, 1), pool, pool,
                        Tensor::from({2, 2}, Ids{1, 0, 2, 0}), list({5, 0})};
        if (tokens > 1) all.push_back(list({0, tokens, 2 * tokens}));
        return all;
      };
      expect_unused_slots_ignored(ops::PagedAttention{true}, operands, tokens * 8 * 64);
    }
  }
}

TEST_P(Serving, SyntheticOffsetsAndPagesAreValid) {
  const Tensor pool = Tensor::host(f16, {6, 4, 2, 8});
  const Graph graph =
      one_node(ops::PagedAttention{true}, {Tensor::host(f16, {10, 4, 8}), pool, pool,
                                           Tensor::host(i32, {3, 2}), list(Ids(3)), list(Ids(4))});
  const OpsRunner runner(Context({.device = device(), .tune = Tune::measure}), graph);
  const TensorMap inputs = runner.random_tensors(runner.setup_for({}), 1);
  EXPECT_EQ(inputs.at("x5").to_vector<std::int64_t>(), (Ids{0, 3, 6, 10}));
  EXPECT_NO_THROW(static_cast<void>(runner.run(inputs)));
}

TEST(ServingRules, AMismatchNamesThePathTheTensorAndTheRule) {
  const auto graph = [](const char* name, const auto& body) {
    Graph made(name);
    const std::vector<Operand> inputs{
        made.input("query", f32, {2, 32, 8}), made.input("pool", f32, {5, 16, 7, 8}),
        made.input("table", i32, {2, 3}), made.input("lengths", i32, {2})};
    made.output("y", body(made, inputs));
    return made;
  };
  const Graph attention = graph("attention", [](Graph& own, const std::vector<Operand>& x) {
    return own.add(ops::PagedAttention{}, {x[0], x[1], x[1], x[2], x[3]}, "mix");
  });
  const Graph layer =
      graph("layer", [&](Graph& own, const auto& x) { return own.call(attention, x, "attn")[0]; });
  const Graph model =
      graph("model", [&](Graph& own, const auto& x) { return own.call(layer, x, "layer.3")[0]; });
  EXPECT_ERROR(OpsRunner(Context({.device = Device::cpu()}), model), Code::shape,
               "layer.3/attn/mix", "'pool'", "32 query heads are not a multiple of 7 KV heads");
}

TEST(ServingRules, BadOperandsAreRefused) {
  const Context cpu({.device = Device::cpu()});
  const auto make = [&](const Op& op, const std::vector<Tensor>& operands) {
    return OpsRunner(cpu, one_node(op, operands));
  };
  const Tensor x = Tensor::host(f16, {2, 4, 3, 8});
  const Tensor two = list({1, 1});
  const Tensor packed = Tensor::host(f16, {3, 4, 8});
  EXPECT_ERROR(make(ops::RaggedAttention{false, {}, 4}, {packed, packed, packed, list({0, 3})}),
               Code::graph, "needs is_causal");
  EXPECT_ERROR(make(ops::Attention{true, {}, 0}, {x, x, x}), Code::graph, "at least 1, not 0");
  EXPECT_ERROR(make(ops::Attention{}, {x, x, x, two, two, Tensor::host(f16, {3, 2})}), Code::shape,
               "attn_mask", "[2, 4, 3, 3]");
  EXPECT_ERROR(make(ops::Attention{}, {x, x, x, two, two, Tensor::host(i64, {3, 3})}), Code::dtype,
               "attn_mask", "bool");
  const Tensor query = Tensor::host(f16, {5, 3, 8});
  const Tensor table = Tensor::host(i32, {2, 1});
  EXPECT_ERROR(make(ops::PagedAttention{}, {query, x, x, table, two}), Code::shape,
               "no query_offsets");
  EXPECT_ERROR(make(ops::PagedAttention{}, {query, x, x, table, two, two}), Code::shape,
               "query_offsets", "size 3");
  EXPECT_ERROR(make(ops::RaggedAttention{}, {query, query, query, list({})}), Code::shape,
               "one offset more");
  EXPECT_ERROR(make(ops::Sample{}, {Tensor::host(f32, {2, 0}), two, two}), Code::shape, "empty");
  EXPECT_ERROR(make(ops::Sample{}, {Tensor::host(f32, {3, 9}), two, two}), Code::shape, "seed");
}

TEST_P(Serving, DrawsFollowTheDistribution) {
  struct Setting {
    float temperature;
    std::int64_t top_k;
    float top_p;
    std::vector<double> weights;
  };
  const std::vector<double> chances{0.05, 0.3, 0, 0.15, 0.4, 0.02, 0.08};
  constexpr std::int64_t draws = 20000;
  std::vector<float> logits(draws * 7);
  for (std::int64_t i = 0; i < draws * 7; ++i) {
    logits[i] = static_cast<float>(std::log(chances[i % 7]));
  }
  Ids counting(draws);
  std::iota(counting.begin(), counting.end(), 0);
  const Context context({.device = device()});
  bool by_seed = false;
  for (const auto& [temperature, top_k, top_p, weights] :
       std::vector<Setting>{{1, 0, 1, chances},
                            {1, 0, 1, chances},
                            {0.5, 0, 1, {25, 900, 0, 225, 1600, 4, 64}},
                            {1, 4, 1, {0, 30, 0, 15, 40, 0, 8}},
                            {1, 0, 0.8F, {0, 30, 0, 15, 40, 0, 0}},
                            // 0.4 + 0.3 is more than 0.8 of what top-k leaves.
                            {1, 3, 0.8F, {0, 30, 0, 0, 40, 0, 0}}}) {
    by_seed = !by_seed;
    const Tensor ids =
        run(context, ops::Sample{},
            {Tensor::from({draws, 7}, logits), list(by_seed ? counting : Ids{3}),
             list(by_seed ? Ids{3} : counting), Tensor::from<float>({}, {temperature}),
             list({top_k}), Tensor::from<float>({}, {top_p})});
    std::vector<double> counts(7);
    for (const std::int64_t id : ids.to_vector<std::int64_t>()) ++counts.at(id);
    const double total = std::accumulate(weights.begin(), weights.end(), 0.);
    double chi_squared = 0;
    for (std::size_t id = 0; id < 7; ++id) {
      const double expected = draws * weights[id] / total;
      if (counts[id] != expected) chi_squared += std::pow(counts[id] - expected, 2) / expected;
    }
    // Chance exceeds this once in a thousand seeds, at five degrees of freedom.
    EXPECT_LT(chi_squared, 20.5) << temperature << ", " << top_k << ", " << top_p;
  }
}

TEST_P(Serving, ADrawDoesNotDependOnTheBatch) {
  constexpr std::int64_t batch = 40;
  constexpr std::int64_t vocabulary = 33000;
  const Context context({.device = device()});
  const Tensor logits = random(bf16, {batch, vocabulary}, 2);
  const auto draw = [&](const Tensor& rows, const Ids& seeds) {
    return run(context, ops::Sample{},
               {rows, list(seeds), list({9}), Tensor::from<float>({}, {0.8F}), list({2000}),
                Tensor::from<float>({}, {0.7F})})
        .to_vector<std::int64_t>();
  };
  Ids seeds(batch);
  std::iota(seeds.begin(), seeds.end(), 100);
  const Ids together = draw(logits, seeds);
  for (const std::int64_t row : {0, 1, 17, 39}) {
    const Tensor own = logits.view({bf16, {1, vocabulary}}, row * vocabulary * size_of(bf16));
    EXPECT_EQ(draw(own, {seeds[row]}), Ids{together[row]});
    EXPECT_NE(draw(own, {seeds[row] + 1}), Ids{together[row]});
  }
}

}  // namespace
}  // namespace runner::test
