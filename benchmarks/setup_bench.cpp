// What setting up costs for Llama-1B on a GPU: first use, prepare, new and old shapes, and memory.
// The first token and `prepare` each need a process in which nothing is loaded or cached yet.
#include <algorithm>
#include <iostream>
#include <numeric>
#include <random>

#include "benchmarks/llama_shapes.h"
#include "measure/gpu_memory.h"
#include "measure/timing.h"
#include "runner/models/llama.h"
#include "runner/runner.h"
#include "src/base/format.h"

namespace runner {
namespace {

using tools::Stopwatch;

constexpr std::int64_t longest = 4096;

double gpu_mebibytes_in_use() {
  return static_cast<double>(tools::gpu_bytes_in_use(Device::cuda())) / (1 << 20);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void report(std::string_view what, const std::string& figure) {
  std::cout << text("{:<58}{}\n", what, figure) << std::flush;
}

DimValues dims_for(std::int64_t tokens) {
  return {{"batch", 1}, {"tokens", tokens}, {"slots", longest}};
}

/// One sequence with its caches, in which prompts start at slot 0.
class Sequence {
 public:
  Sequence(const Context& context, const models::LlamaConfig& config) : context_(context) {
    for (std::int64_t i = 0; i < 2 * config.num_hidden_layers; ++i) {
      caches.push_back(
          context.zeros(config.dtype, {1, config.num_key_value_heads, longest, config.head_dim}));
    }
  }

  [[nodiscard]] TensorList prompt(std::int64_t tokens) const {
    std::vector<std::int64_t> positions(tokens);
    std::iota(positions.begin(), positions.end(), 0);
    const Tensor counting = context_.to_device(Tensor::from({1, tokens}, positions));
    const auto one = [&](std::int64_t value) {
      return context_.to_device(
          Tensor::from<std::int32_t>({1}, {static_cast<std::int32_t>(value)}));
    };
    return {{"input_ids", counting},
            {"position_ids", counting},
            {"kv_lengths", one(tokens)},
            {"query_lengths", one(tokens)},
            {"last_rows", one(tokens - 1)}};
  }

  [[nodiscard]] Bindings bindings(const Plan& plan) const {
    return {prompt(plan.dims().at("tokens").value()), caches, plan.allocate_outputs(),
            context_.allocate(plan.workspace_bytes())};
  }

  TensorList caches;

 private:
  Context context_;
};

void first_token(const Context& context, const Graph& graph, const Sequence& sequence) {
  const TensorList prompt = sequence.prompt(1000);
  const Stopwatch watch;
  static_cast<void>(OpsRunner(context, graph).run(prompt, sequence.caches).at("next_ids").cpu());
  report("weights on the GPU to the first token, 1,000 tokens", text("{:.2f} s", watch.seconds()));
}

void new_shapes(const OpsRunner& runner, const Sequence& sequence) {
  const Stopwatch preparing;
  const std::size_t promised =
      runner.prepare({{"batch", {1, 1}}, {"tokens", {1, longest}}, {"slots", {longest, longest}}});
  report("prepare for 1 to 4,096 tokens", text("{:.2f} s, {} cuDNN plans", preparing.seconds(),
                                               runner.context().statistics().library_plans));

  std::vector<std::int64_t> lengths(longest);
  std::iota(lengths.begin(), lengths.end(), 1);
  std::ranges::shuffle(lengths, std::mt19937(1));
  std::vector<double> times;
  double worst_excess = 0;
  std::size_t most = 0;
  for (const std::int64_t tokens : lengths) {
    const TensorDesc row(DType::i64, {1, tokens});
    const TensorDesc one(DType::i32, {1});
    const TensorList inputs{row, row, one, one, one};
    const Stopwatch watch;
    const Plan plan = runner.setup(inputs, sequence.caches);
    times.push_back(1e3 * watch.seconds());
    most = std::max(most, plan.workspace_bytes());
    worst_excess = std::max(worst_excess, static_cast<double>(plan.workspace_bytes()) /
                                                  static_cast<double>(plan.lower_bound_bytes()) -
                                              1);
  }
  const auto worst = std::ranges::max_element(times);
  report("setup for an unseen length, each of the 4,096",
         text("median {:.2f} ms, worst {:.2f} ms (at {})", median(times), *worst,
              lengths[worst - times.begin()]));
  report("largest workspace; promised; worst excess over the bound",
         text("{} bytes; {} bytes; {:.2f}%", most, promised, 100 * worst_excess));
}

void warm_calls(const OpsRunner& runner, const Sequence& sequence) {
  const Plan plan = runner.setup_for(dims_for(1));
  const Bindings bindings = sequence.bindings(plan);
  const auto stream = runner.context().create_stream();
  std::vector<double> setups;
  std::vector<double> executes;
  std::vector<double> idle_executes;
  std::vector<double> idle_launches;
  const auto microseconds_each = [](int calls, const auto& call) {
    const Stopwatch watch;
    for (int i = 0; i < calls; ++i) static_cast<void>(call());
    return 1e6 * watch.seconds() / calls;
  };
  const auto execute = [&] { return runner.execute(plan, bindings, stream.get()); };
  const Execution execution = plan.bind(bindings);
  for (int round = 0; round < 101; ++round) {
    setups.push_back(
        microseconds_each(100, [&] { return runner.setup(bindings.inputs, bindings.states); }));
    execution.check();
    idle_launches.push_back(microseconds_each(1, [&] { execution.launch(stream.get()); }));
    execution.check();
    idle_executes.push_back(microseconds_each(1, execute));
    executes.push_back(microseconds_each(4, execute));
  }
  execution.check();
  report("setup for a shape seen before", text("{:.2f} us", median(setups)));
  report("host time of a warm execute", text("{:.2f} us", median(executes)));
  report("the same just after a wait; a bare launch then",
         text("{:.2f} us; {:.2f} us", median(idle_executes), median(idle_launches)));
}

void against_tuned(const OpsRunner& runner, const Graph& graph, const Sequence& sequence) {
  const OpsRunner tuned(Context({.device = runner.context().device(), .tune = Tune::measure}),
                        graph);
  const auto stream = runner.context().create_stream();
  for (const std::int64_t tokens :
       {5, 19, 77, 131, 200, 292, 351, 450, 556, 700, 798, 1045, 1500, 2342, 3100, 4000}) {
    std::vector<Execution> executions;
    for (const OpsRunner* own : {&runner, &tuned}) {
      const Plan plan = own->setup_for(dims_for(tokens));
      executions.push_back(plan.bind(sequence.bindings(plan)));
    }
    // In turns, since a GPU slows as it warms.
    std::array<std::vector<double>, 2> times;
    for (std::size_t turn = 0; turn < 10; ++turn) {
      times.at(turn % 2).push_back(
          tools::time_launches(executions[turn % 2], runner.context(), stream.get(), 1, 4)[0]);
    }
    const double plain = median(times[0]);
    const double best = median(times[1]);
    report(text("GPU time at {} tokens, against tuned for it", tokens),
           text("{:.3f} ms, {:.3f} ms: {:+.1f}%", plain, best, 100 * (plain / best - 1)));
  }
}

void run(bool only_first_token) {
  const Context context({.device = Device::cuda()});
  const models::LlamaConfig config = llama_1b();
  // Sets up the driver and cuRAND, whose memory is not the runner's.
  random_fill(context.empty(DType::f32, {2}), 0);
  const double at_start = gpu_mebibytes_in_use();
  const models::Llama model(context, config, [&](const std::string& name, const TensorDesc& desc) {
    Tensor tensor = context.empty(desc);
    random_fill(tensor, std::hash<std::string>()(name),
                {.mean = desc.rank() == 1 ? 1.F : 0.F, .deviation = 0.02F});
    return tensor;
  });
  const Graph graph = model.step_graph({.next_ids = true});
  const Sequence sequence(context, config);
  if (only_first_token) return first_token(context, graph, sequence);

  const OpsRunner runner(context, graph);
  new_shapes(runner, sequence);
  warm_calls(runner, sequence);
  {
    const Plan plan = runner.setup_for(dims_for(longest));
    const Execution execution = plan.bind(sequence.bindings(plan));
    execution.launch();
    execution.check();
    std::size_t needed = plan.workspace_bytes();
    for (const auto& [name, tensor] : graph.constants()) needed += tensor.bytes();
    for (const NamedTensor& cache : sequence.caches) needed += cache.tensor.bytes();
    const double mebibytes = static_cast<double>(needed) / (1 << 20);
    const double held = gpu_mebibytes_in_use() - at_start;
    report("GPU memory held, with cuBLASLt's and cuDNN's own",
           text("{:.0f} MiB for {:.0f} MiB: {:.3f} times", held, mebibytes, held / mebibytes));
  }
  against_tuned(runner, graph, sequence);
}

}  // namespace
}  // namespace runner

int main(int count, char** words) try {
  const bool only_first_token = count == 2 && std::string_view(words[1]) == "--first-token";
  if (count > 1 && !only_first_token) {
    std::cerr << "Usage: opsrunner_setup_bench [--first-token]\n";
    return 2;
  }
  runner::run(only_first_token);
} catch (const runner::Error& error) {
  std::cerr << "opsrunner_setup_bench: " << error.what() << '\n';
  return 1;
}
