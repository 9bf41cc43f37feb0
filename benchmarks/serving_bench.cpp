// Times attention and sampling alone, against the read bandwidth of the same card.
//
//     opsrunner_serving_bench [--choices] [PART_OF_A_NAME...]
//
// --choices also times every other candidate. It fails if a result is wrong, or if paged decoding
// reads its cache at less than 75% of the bandwidth.
#include <algorithm>
#include <iostream>
#include <numeric>
#include <random>

#include "measure/timing.h"
#include "runner/ops/serving.h"
#include "runner/runner.h"
#include "src/base/format.h"

namespace runner {
namespace {

using std::int64_t;
using Counts = std::vector<std::int32_t>;

constexpr double least_share = 0.75;
constexpr int64_t page_size = 16;

struct Problem {
  std::string name;
  Op op;
  std::vector<Tensor> inputs{};
  double bytes = 0;  ///< Of the keys and values that it must read.
  double operations = 0;
};

struct Heads {
  int64_t queries = 32;
  int64_t kv = 8;
  int64_t size = 128;
};

class Bench {
 public:
  Bench(std::vector<std::string> words) : words_(std::move(words)) {
    all_choices_ = std::erase(words_, "--choices") > 0;
    // A product with one row reads its weight once, and writes next to nothing.
    const Problem read{"", ops::Linear{}, {random({1, 4096}), random({1 << 17, 4096})}};
    bytes_per_second_ = static_cast<double>(read.inputs[1].bytes()) / seconds(context_, read);
    std::cout << text("{}: {:.2f} TB/s, reading 1 GiB\n", list_gpus().at(0).name,
                      bytes_per_second_ / 1e12);
  }

  /// Without `queries`, each sequence has one token and there are no offsets. Returns whether it
  /// reached the least share of the bandwidth.
  bool paged(const std::string& name, Heads heads, const Counts& lengths,
             const Counts& queries = {}) {
    if (!wanted(name)) return true;
    const int64_t batch = std::ssize(lengths);
    const int64_t max_pages = (std::ranges::max(lengths) + page_size - 1) / page_size;
    Counts table(batch * max_pages);
    std::iota(table.begin(), table.end(), 0);
    std::ranges::shuffle(table, std::mt19937(1));  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    Counts offsets{0};
    Problem problem{name, ops::PagedAttention{true}};
    for (int64_t b = 0; b < batch; ++b) {
      offsets.push_back(offsets.back() + (queries.empty() ? 1 : queries[b]));
      count(problem, heads, offsets[b + 1] - offsets[b], lengths[b], true);
    }
    const Shape pool{batch * max_pages, page_size, heads.kv, heads.size};
    problem.inputs = {random({offsets.back(), heads.queries, heads.size}), random(pool),
                      random(pool), upload({batch, max_pages}, table), upload({batch}, lengths)};
    if (!queries.empty()) problem.inputs.push_back(upload({batch + 1}, offsets));
    return problem.bytes / report(problem) >= least_share * bytes_per_second_;
  }

  void dense(const std::string& name, Heads heads, int64_t batch, int64_t tokens, int slots,
             bool causal = true) {
    if (!wanted(name)) return;
    const Shape cache{batch, heads.kv, slots, heads.size};
    Problem problem{
        name,
        ops::Attention{causal},
        {random({batch, heads.queries, tokens, heads.size}), random(cache), random(cache)}};
    if (causal) problem.inputs.push_back(upload({batch}, Counts(batch, slots)));
    for (int64_t b = 0; b < batch; ++b) count(problem, heads, tokens, slots, causal);
    report(problem);
  }

  void sample(const std::string& name, int64_t batch, float temperature, int top_k, float top_p) {
    if (!wanted(name)) return;
    Counts seeds(batch);
    std::iota(seeds.begin(), seeds.end(), 0);
    const auto real = [&](float value) {
      return context_.to_device(Tensor::from<float>({}, {value}));
    };
    report({name,
            ops::Sample{},
            {random({batch, 128256}, 2), upload({batch}, seeds), upload({}, {0}), real(temperature),
             upload({}, {top_k}), real(top_p)}});
  }

  [[nodiscard]] bool all_right() const { return all_right_; }

 private:
  static void count(Problem& problem, Heads heads, int64_t queries, int64_t keys, bool causal) {
    const int64_t pairs = queries * keys - (causal ? queries * (queries - 1) / 2 : 0);
    problem.bytes += static_cast<double>(4 * keys * heads.kv * heads.size);
    problem.operations += static_cast<double>(4 * pairs * heads.queries * heads.size);
  }

  [[nodiscard]] bool wanted(const std::string& name) const {
    return words_.empty() || std::ranges::any_of(words_, [&](const std::string& word) {
             return name.find(word) != std::string::npos;
           });
  }

  Tensor random(const Shape& shape, float deviation = 1) {
    Tensor tensor = context_.empty(DType::bf16, shape);
    random_fill(tensor, ++seed_, {.deviation = deviation});
    return tensor;
  }

  [[nodiscard]] Tensor upload(const Shape& shape, const Counts& values) const {
    return context_.to_device(Tensor::from(shape, values));
  }

  /// The op several times over, as in a model's layers. Each has its own keys and values if those
  /// are large, so that the L2 cache does not serve them.
  [[nodiscard]] static Graph graph_of(const Problem& problem, int layers, TensorList& inputs) {
    Graph graph;
    std::vector<Operand> operands(problem.inputs.size());
    for (int layer = 0; layer < layers; ++layer) {
      for (std::size_t i = 0; i < operands.size(); ++i) {
        const Tensor& given = problem.inputs[i];
        const bool own = (i == 1 || i == 2) && problem.bytes > 8e6 && problem.bytes < 2e8;
        if (layer > 0 && !own && i > 0) continue;
        Tensor tensor = given;
        if (layer > 0 && own) {
          tensor = Context({.device = given.device()}).empty(given.desc());
          copy(tensor, given);
        }
        inputs.push_back(tensor);
        operands[i] = graph.input(text("x{}_{}", layer, i), given.dtype(),
                                  Dims(given.shape().begin(), given.shape().end()));
      }
      graph.output(text("y{}", layer), graph.add(problem.op, operands, text("op{}", layer)));
    }
    return graph;
  }

  /// The median for one op.
  static double seconds(const Context& context, const Problem& problem) {
    constexpr int layers = 16;
    TensorList inputs;
    const Plan plan = OpsRunner(context, graph_of(problem, layers, inputs)).setup(inputs);
    const Execution execution =
        plan.bind({inputs, {}, plan.allocate_outputs(), context.allocate(plan.workspace_bytes())});
    const int launches = problem.bytes > 2e7 || problem.operations > 5e9 ? 2 : 10;
    return tools::time_launches(execution, context, nullptr, 5, launches)[2] / 1000 / layers;
  }

  /// Returns the seconds of the planner's choice.
  double report(const Problem& problem) {
    TensorList inputs;
    const Graph graph = graph_of(problem, 1, inputs);
    const OpsRunner runner(context_, graph);
    const Plan plan = runner.setup(inputs);
    const auto forced = [&](const std::string& choice) {
      return Context({.device = context_.device(), .force = {{problem.op.name, choice}}});
    };
    const bool draws = problem.op.name == ops::Sample::name;
    const Tensor expected =
        OpsRunner(draws ? Context({.device = Device::cpu()}) : forced("cuda.attention_plain"),
                  graph)
            .run(inputs)[0]
            .cpu(DType::f32);
    const auto line = [&](const std::string& name, const std::string& choice,
                          const Context& context) {
      const double time = seconds(context, problem);
      const double error =
          relative_error(OpsRunner(context, graph).run(inputs)[0].cpu(DType::f32), expected);
      all_right_ = all_right_ && error <= (draws ? 0 : 1e-2);
      std::cout << text("{:<26}{:8.1f} us {:4.0f}% {:4.0f} TFLOP/s  error {:.0e}  {}\n", name,
                        1e6 * time, 100 * problem.bytes / time / bytes_per_second_,
                        problem.operations / time / 1e12, error, choice)
                << std::flush;
      return time;
    };
    const std::string chosen = plan.kernels()[0].kernel + ":" + plan.kernels()[0].choice;
    const double time = line(problem.name, chosen, context_);
    if (!all_choices_) return time;
    for (const std::string& choice : runner.candidates(plan, 0)) {
      if (choice != chosen && !choice.starts_with("cuda.attention_plain"))
        line("", choice, forced(choice));
    }
    return time;
  }

  Context context_{{.device = Device::cuda()}};
  std::vector<std::string> words_;
  bool all_choices_ = false;
  bool all_right_ = true;
  double bytes_per_second_ = 0;
  std::uint64_t seed_ = 0;
};

bool run_all(Bench& bench) {
  constexpr Heads small{32, 8, 64};
  constexpr Heads large{32, 8, 128};
  constexpr Heads qwen{14, 2, 64};
  constexpr Heads bert{12, 12, 64};
  const Counts even(32, 4096);
  const bool fast = bench.paged("paged-decode", large, even);
  bench.paged("paged-packed", large, even, Counts(32, 1));
  Counts uneven(32, 1024);
  uneven[7] = 16384;
  bench.paged("paged-uneven", large, uneven);
  Counts chunks(32, 1);
  chunks[7] = 512;
  bench.paged("paged-mixed", large, even, chunks);
  bench.paged("paged-prefill", large, {2048}, {2048});

  for (const int batch : {1, 2, 7, 32, 48}) {
    bench.dense(text("decode-b{}-1024", batch), small, batch, 1, 1024);
  }
  for (const int slots : {100, 512, 8000}) {
    bench.dense(text("decode-b1-{}", slots), small, 1, 1, slots);
    bench.dense(text("decode-b1-{}-size128", slots), large, 1, 1, slots);
    bench.dense(text("decode-b1-{}-qwen2", slots), qwen, 1, 1, slots);
  }
  for (const int batch : {1, 2, 7, 32}) {
    bench.dense(text("encoder-b{}-128", batch), bert, batch, 128, 128, false);
  }
  bench.dense("encoder-b32-77", bert, 32, 77, 77, false);
  for (const int tokens : {77, 512, 2048}) {
    bench.dense(text("prefill-{}", tokens), small, 1, tokens, tokens);
    bench.dense(text("prefill-{}-size128", tokens), large, 1, tokens, tokens);
  }
  for (const Heads heads : {Heads{8, 2, 64}, Heads{8, 2, 128}, Heads{8, 2, 256}}) {
    bench.dense(text("long-8192-size{}", heads.size), heads, 1, 8192, 8192);
  }
  for (const int batch : {1, 32}) {
    bench.sample(text("sample-b{}-greedy", batch), batch, 0, 0, 1);
    bench.sample(text("sample-b{}-all", batch), batch, 0.8F, 0, 1);
    bench.sample(text("sample-b{}-p", batch), batch, 0.8F, 0, 0.9F);
    bench.sample(text("sample-b{}-k-p", batch), batch, 0.8F, 50, 0.9F);
  }
  return fast && bench.all_right();
}

}  // namespace
}  // namespace runner

int main(int count, char** words) try {
  runner::Bench bench({words + 1, words + count});
  return runner::run_all(bench) ? 0 : 1;
} catch (const runner::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
