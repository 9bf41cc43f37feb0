// Times a model's paged step, and the engine that runs it, with random weights in bf16.
// benchmarks/generation.py makes the exports and runs this.
#include <CLI/CLI.hpp>
#include <iostream>
#include <numeric>
#include <random>
#include <regex>

#include "benchmarks/llama_shapes.h"
#include "measure/kernel_table.h"
#include "measure/random_tensors.h"
#include "runner/engine.h"
#include "runner/models/exported.h"
#include "src/base/arithmetic.h"

namespace runner {
namespace {

using std::int64_t;

constexpr int64_t page_size = EngineOptions{}.page_size;

/// A name such as "decode-b4-c512": a kind, and a number for each letter.
class Trial {
 public:
  explicit Trial(std::string name) : name_(std::move(name)) {}

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool is(std::string_view kind) const { return name_.starts_with(kind); }
  [[nodiscard]] int64_t number(char letter, int64_t usual) const {
    std::smatch found;
    const std::regex pattern(text("-{}([1-9][0-9]{{0,8}})", letter));
    return std::regex_search(name_, found, pattern) ? std::stoll(found[1]) : usual;
  }

 private:
  std::string name_;
};

class Bench {
 public:
  Bench(const Context& context, StepModel model, bool kernels)
      : context_(context), model_(std::move(model)), kernels_(kernels) {}

  /// Each of `batch` sequences brings the last `tokens` of its `length` tokens.
  void step(const std::string& name, int64_t batch, int64_t tokens, int64_t length) {
    if (!runner_) runner_.emplace(context_, model_.step);
    const int64_t pages = divide_up(length, page_size);
    DimValues dims{{"batch", batch},
                   {"tokens", batch * tokens},
                   {"max_pages", pages},
                   {"pages", batch * pages},
                   {"page_size", page_size}};
    if (model_.encoder) dims["encoder_pages"] = pages;
    const Plan plan = runner_->setup_for(dims);
    const auto position = [&](int64_t i) { return length - tokens + i % tokens; };
    const auto entry = [&](const std::string& input, int64_t i) -> int64_t {
      if (input == "input_ids") return i * 7919 % least_vocabulary;
      if (input == "position_ids") return position(i);
      if (input == "cache_slots") return i / tokens * pages * page_size + position(i);
      if (input == "query_offsets") return i * tokens;
      if (input == "last_rows") return (i + 1) * tokens - 1;
      return input.ends_with("block_table") ? i : length;
    };
    TensorList inputs;
    for (const NamedDesc& input : plan.inputs()) {
      std::vector<int64_t> values(input.numel());
      for (int64_t i = 0; i < input.numel(); ++i) values[i] = entry(input.name, i);
      inputs.push_back(context_.to_device(Tensor::from(input.shape, values).cpu(input.dtype)));
    }
    TensorList pools;
    for (const NamedDesc& pool : plan.states()) {
      pools.push_back(context_.empty(pool));
      random_fill(pools[pools.size() - 1], pools.size());
    }
    const Execution execution = plan.bind(
        {inputs, pools, plan.allocate_outputs(), context_.allocate(plan.workspace_bytes())});
    const auto stream = context_.create_stream();
    const int64_t launches = batch * tokens > 256 ? 3 : 20;
    std::cout << text("{:<30}{:9.3f} ms, {} kernels, {} of workspace\n", name,
                      tools::time_launches(execution, context_, stream.get(), 5, launches)[2],
                      plan.kernels().size(), tools::format_bytes(plan.workspace_bytes()))
              << std::flush;
    if (!kernels_) return;
    tools::Roofline roofline(context_);
    std::cout << tools::kernel_table(plan.kernels(), execution.time_kernels(stream.get(), 3),
                                     roofline);
  }

  /// All requests are submitted at once, to an engine that has planned nothing but its largest
  /// step, unless `warm` asks for a first round that is not timed.
  void serve(const Trial& trial) {
    const int64_t batch = trial.number('b', 1);
    const int64_t requests = trial.number('r', batch);
    const int64_t prompt = trial.number('i', 1000);
    const int64_t wanted = trial.number('o', 1000);
    std::optional<Tensor> encoder_input;
    if (model_.encoder) {
      const OpsRunner encoder(context_, *model_.encoder);
      const TensorMap drawn =
          encoder.random_tensors_for({{"pages", 1 << 7}, {"page_size", page_size}}, 1);
      encoder_input = drawn.at(model_.encoder->inputs()[0].name).cpu();
    }
    const int64_t encoded = encoder_input ? model_.encoded_length(*encoder_input) : 0;
    Engine engine(model_, {.max_batch = batch,
                           .step_tokens = std::max(trial.number('s', 2048), batch),
                           .cache_tokens = batch * (prompt + wanted + encoded + 2 * page_size)});
    std::mt19937 draw(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    const auto round = [&] {
      std::vector<Generation> all;
      for (int64_t i = 0; i < requests; ++i) {
        Request request{
            .encoder_input = encoder_input, .max_new_tokens = wanted, .stop_at_eos = false};
        request.prompt.resize(prompt);
        for (int64_t& id : request.prompt) id = static_cast<int64_t>(draw() % least_vocabulary);
        all.push_back(engine.submit(std::move(request)));
      }
      double tokens = 0;
      for (const Generation& own : all) tokens += static_cast<double>(own.wait().size());
      return tokens;
    };
    if (trial.name().ends_with("-warm")) round();
    const int64_t steps_before = engine.statistics().steps;
    std::cout << "serving\n" << std::flush;
    const tools::Stopwatch watch;
    const double tokens = round();
    const double seconds = watch.seconds();
    const int64_t steps = engine.statistics().steps - steps_before;
    std::cout << text("{:<30}{:9.0f} output tokens/s, {} steps of {:.3f} ms\n", trial.name(),
                      tokens / seconds, steps, 1000 * seconds / static_cast<double>(steps))
              << std::flush;
  }

 private:
  static constexpr int64_t least_vocabulary = 30000;

  Context context_;
  StepModel model_;
  bool kernels_;
  std::optional<OpsRunner> runner_;
};

StepModel load(const Context& context, const std::string& name, Quantization quantization) {
  const WeightSource weights = tools::RandomTensors(context, DType::bf16).weights();
  if (name != "llama1b" && name != "llama8b")
    return models::Exported(context, name, {}, quantization, weights).step_model();
  models::LlamaConfig config = name == "llama1b" ? llama_1b() : llama_8b();
  config.quantization = quantization;
  return models::Llama(context, config, weights).step_model();
}

}  // namespace
}  // namespace runner

int main(int count, char** words) try {
  using namespace runner;
  CLI::App app("Times a model's paged step and the engine, with random weights.");
  std::string model;
  std::vector<std::string> names;
  std::string device = "cuda";
  std::string quantization = "none";
  bool fp8_cache = false;
  bool kernels = false;
  app.add_option("model", model, "llama1b, llama8b, or the folder of an export")->required();
  app.add_option("cases", names,
                 "decode-bBATCH-cCONTEXT, prefill-tTOKENS, or "
                 "serve-bBATCH-rREQUESTS-iPROMPT-oNEW-sSTEP_TOKENS[-warm]")
      ->required();
  app.add_option("--device", device);
  app.add_option("--quantize", quantization, "fp8, int8 or int4");
  app.add_flag("--fp8-cache", fp8_cache);
  app.add_flag("--kernels", kernels, "Also print each step's time by kernel");
  CLI11_PARSE(app, count, words);

  const Context context({.device = Device::parse(device)});
  const StepModel loaded = load(context, model, parse_quantization(quantization));
  Bench bench(context, fp8_cache ? with_fp8_caches(loaded) : loaded, kernels);
  for (const std::string& name : names) {
    const Trial trial(name);
    if (trial.is("decode")) {
      bench.step(name, trial.number('b', 1), 1, trial.number('c', 512));
    } else if (trial.is("prefill")) {
      bench.step(name, 1, trial.number('t', 2048), trial.number('t', 2048));
    } else if (trial.is("serve")) {
      bench.serve(trial);
    } else {
      fail(Code::argument, "there is no case '{}'; see --help", name);
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
