#include <iostream>

#include "measure/timing.h"
#include "runner/models/decoder.h"
#include "src/base/elements.h"
#include "src/base/format.h"
#include "tools/contexts.h"
#include "tools/json_reports.h"
#include "tools/model.h"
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

}  // namespace

int generate_command(const Flags& flags) {
  std::vector<models::TokenIds> prompts;
  std::size_t prompt_tokens = 0;
  for (const std::string& list : flags.prompts) {
    prompts.push_back(parse_ids(list));
    prompt_tokens += prompts.back().size();
  }
  Model model(flags, WeightUse::values);
  const Context context = make_context(flags);
  const models::Llama llama = model.llama(context);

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
  const std::vector<models::TokenIds> results =
      models::generate(llama, prompts,
                       {.max_new_tokens = flags.max_new,
                        .stop_at_eos = !flags.ignore_eos,
                        .on_token = on_token,
                        .sampling = sampling_of(flags),
                        .logit_rules = !flags.no_logit_rules});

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
      prompt_tokens, made, context.device(), llama.config().dtype, first_seconds, rate);
  return succeeded;
}

}  // namespace runner::tools
