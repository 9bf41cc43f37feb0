#include <iostream>

#include "measure/timing.h"
#include "runner/engine.h"
#include "runner/models/decoder.h"
#include "src/base/elements.h"
#include "src/base/format.h"
#include "tools/contexts.h"
#include "tools/json_reports.h"
#include "tools/model.h"
#include "tools/progress.h"
#include "tools/words.h"

namespace runner::tools {
namespace {

models::Sampling sampling_of(const Flags& flags) {
  const bool implied = flags.top_k || flags.top_p || flags.sampling_seed;
  return {.temperature = narrow_to_float(flags.temperature.value_or(implied ? 1 : 0)),
          .top_k = flags.top_k.value_or(0),
          .top_p = narrow_to_float(flags.top_p.value_or(1)),
          .seed = static_cast<std::uint64_t>(flags.sampling_seed.value_or(0))};
}

/// All prompts run at once, in caches of just the size that they need.
std::vector<models::TokenIds> serve(const StepModel& model, const TensorMap& given,
                                    const std::vector<models::TokenIds>& prompts,
                                    const models::GenerateOptions& options) {
  EngineOptions limits{.max_batch = std::ssize(prompts), .max_waiting = std::ssize(prompts)};
  std::optional<Tensor> encoder_input;
  std::int64_t encoded = 0;
  if (model.encoder) {
    const std::string name = model.encoder->inputs()[0].name;
    if (!given.contains(name))
      fail(Code::argument, "the model has an encoder, so --inputs must give it '{}'", name);
    encoder_input = given.at(name);
    encoded = model.encoded_length(*encoder_input) + limits.page_size;
  }
  std::int64_t prompt_tokens = 0;
  for (const models::TokenIds& prompt : prompts) prompt_tokens += std::ssize(prompt) + 1;
  const std::int64_t added = std::min(options.max_new_tokens, model.max_length.value_or(1 << 20));
  limits.cache_tokens = prompt_tokens + limits.max_batch * (encoded + added + 2 * limits.page_size);
  limits.step_tokens = std::max(std::min(prompt_tokens, limits.step_tokens), limits.max_batch);

  // Most weights of an export reach the device only now.
  Engine engine = [&] {
    const ProgressLine line(model.context, "starting the engine");
    return Engine(model, limits);
  }();
  std::vector<Generation> generations;
  generations.reserve(prompts.size());
  for (const models::TokenIds& prompt : prompts) {
    generations.push_back(
        engine.submit({.prompt = prompt,
                       .encoder_input = encoder_input,
                       .max_new_tokens = options.max_new_tokens,
                       .stop_at_eos = options.stop_at_eos,
                       .temperature = options.sampling.temperature,
                       .top_k = options.sampling.top_k,
                       .top_p = options.sampling.top_p,
                       .seed = options.sampling.seed,
                       .logit_rules = options.logit_rules ? model.logit_rules : LogitRules{}}));
  }
  // A token of each in turn, which is the order in which they come.
  std::vector<models::TokenIds> results(prompts.size());
  for (bool goes_on = true; std::exchange(goes_on, false);) {
    for (std::size_t b = 0; b < prompts.size(); ++b) {
      const std::optional<Token> token = generations[b].next();
      if (!token) continue;
      results[b].push_back(token->id);
      goes_on = options.on_token(b, token->id);
    }
  }
  return results;
}

}  // namespace

int generate_command(const Flags& flags) {
  std::vector<models::TokenIds> prompts;
  std::size_t prompt_tokens = 0;
  for (const std::string& list : flags.prompts) {
    prompts.push_back(parse_ids(list));
    prompt_tokens += prompts.back().size();
  }
  Model model(flags, WeightUse::values);
  if (model.is_exported() && flags.tensor_parallel)
    fail(Code::argument, "--tensor-parallel needs a folder of the Llama family, not an export");
  const Context context = make_context(flags);
  std::optional<models::Llama> llama;
  std::optional<StepModel> exported;
  if (model.is_exported()) {
    exported = model.exported(context).step_model();
  } else {
    llama = model.llama(context);
  }
  if (prompts.empty() && !(exported && exported->start_id))
    fail(Code::argument, "--ids is required");
  if (prompts.empty()) prompts.emplace_back();

  // Each sequence's first token comes from the prompt's step, and the rest from decoding.
  const Stopwatch watch;
  std::size_t made = 0;
  double first_seconds = 0;
  double last_seconds = 0;
  const auto on_token = [&](std::size_t /*sequence*/, std::int64_t /*id*/) {
    last_seconds = watch.seconds();
    if (++made <= prompts.size()) first_seconds = last_seconds;
    return true;
  };
  const models::GenerateOptions options{.max_new_tokens = flags.max_new,
                                        .stop_at_eos = !flags.ignore_eos,
                                        .on_token = on_token,
                                        .sampling = sampling_of(flags),
                                        .logit_rules = !flags.no_logit_rules};
  std::vector<models::TokenIds> results;
  DType dtype{};
  if (exported) {
    results = serve(*exported, model.given(), prompts, options);
    dtype = exported->step.states().at(0).type.dtype;
  } else if (llama) {
    results = models::generate(*llama, prompts, options);
    dtype = llama->config().dtype;
  }

  const auto& ranks = context.options().communicator;
  if (ranks && ranks->rank() != 0) return succeeded;

  // With nothing decoded, the rate is that of the first tokens.
  const bool decoded = made > prompts.size();
  const double seconds = decoded ? last_seconds - first_seconds : first_seconds;
  const double rate =
      made == 0 ? 0 : static_cast<double>(decoded ? made - prompts.size() : made) / seconds;
  if (flags.json) {
    std::cout << generate_json(results, first_seconds, rate);
  } else {
    for (const models::TokenIds& result : results) std::cout << join(result, ",") << '\n';
  }
  std::cerr << text(
      "{} prompt tokens and {} new on {} in {}: the first after {:.3f} s, {:.1f} tokens/s\n",
      prompt_tokens, made, context.device(), dtype, first_seconds, rate);
  return succeeded;
}

}  // namespace runner::tools
