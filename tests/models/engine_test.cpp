#include "runner/engine.h"

#include <gmock/gmock.h>

#include <cmath>
#include <future>
#include <numeric>
#include <set>

#include "models/synthetic.h"
#include "runner/models/decoder.h"

namespace runner::models {
namespace {

using std::int64_t;
using testing::Each;

class Engines : public test::OnEachDevice {
 protected:
  [[nodiscard]] static Llama tiny(const std::string& name = "llama3", const TokenIds& eos = {},
                                  const LogitRules& rules = {}) {
    const test::TempDir folder;
    test::write_config(folder, name);
    LlamaConfig config = read_llama_config(folder.path());
    config.dtype = DType::f32;
    config.eos_token_ids = eos;
    config.logit_rules = rules;
    return {Context({.device = device()}), config, test::synthetic_weight};
  }
};
INSTANTIATE_ON_EACH_DEVICE(Engines);

constexpr EngineOptions small{
    .max_batch = 4, .step_tokens = 12, .cache_tokens = 80, .page_size = 5};

TokenIds counting(int64_t count, int64_t first = 0) {
  TokenIds ids(count);
  for (int64_t i = 0; i < count; ++i) ids[i] = (first + i * i) % 40;
  return ids;
}

/// By the decoder, which has neither pages nor a scheduler.
TokenIds alone(const Llama& model, const Request& request) {
  return generate(model, {request.prompt},
                  {.max_new_tokens = request.max_new_tokens,
                   .sampling = {request.temperature, request.top_k, request.top_p,
                                request.seed.value_or(0)}})[0];
}

std::vector<float> logits_after(const Llama& model, const TokenIds& ids) {
  Decoder decoder(model, 1, std::ssize(ids));
  decoder.step({ids});
  return decoder.logits().to_vector<float>();
}

/// Keeps the engine's thread in a hook, so that what is submitted meanwhile arrives together.
class Pause {
 public:
  explicit Pause(Engine& engine) {
    const auto entered = std::make_shared<std::promise<void>>();
    std::future<void> has_entered = entered->get_future();
    engine.submit({.prompt = {1},
                   .max_new_tokens = 1,
                   .mask = [entered, ended = ended_.get_future().share()](auto, auto) {
                     entered->set_value();
                     ended.wait();
                   }});
    has_entered.wait();
  }

 private:
  std::promise<void> ended_;  ///< Destroying it ends the wait.
};

TEST_P(Engines, EveryRequestOfAMixedBatchYieldsWhatItYieldsAlone) {
  for (const std::string name : {"llama3", "qwen2_window"}) {
    const Llama model = tiny(name, {11});
    Engine engine(model.step_model(), small);
    std::vector<std::pair<Request, Generation>> all;
    {
      const Pause pause(engine);
      // They need several times the caches, and most prompts several steps.
      for (int64_t id = 0; id < 14; ++id) {
        const Request request{.prompt = counting(1 + id * 17 % 31, 7 * id),
                              .max_new_tokens = 1 + id * 11 % 40,
                              .temperature = id % 3 == 0 ? 0 : 1.5F,
                              .top_k = id % 2 * 12,
                              .top_p = 0.9F,
                              .seed = id};
        all.emplace_back(request, engine.submit(request));
      }
    }
    for (const auto& [request, generation] : all) {
      const TokenIds ids = generation.wait();
      EXPECT_EQ(ids, alone(model, request)) << name << ", seed " << generation.seed();
      EXPECT_EQ(generation.finish(), ids.back() == 11 ? Finish::stop : Finish::length);
    }
    EXPECT_EQ(engine.statistics().completed, 15);
    EXPECT_EQ(engine.statistics().used_pages, 0);
  }
}

TEST_P(Engines, ThoseThatArePreemptedGoOnWhereTheyWere) {
  const Llama model = tiny();
  for (const bool reuses : {false, true}) {
    EngineOptions options = small;
    options.reuse_prefixes = reuses;
    Engine engine(model.step_model(), options);
    std::vector<std::pair<Request, Generation>> all;
    {
      const Pause pause(engine);
      for (int64_t id = 0; id < 4; ++id) {
        const Request request{
            .prompt = counting(4, id), .max_new_tokens = 50, .temperature = 2, .seed = id};
        all.emplace_back(request, engine.submit(request));
      }
    }
    for (const auto& [request, generation] : all)
      EXPECT_EQ(generation.wait(), alone(model, request));
    EXPECT_GT(engine.statistics().preemptions, 0);
  }
}

TEST_P(Engines, ACommonPrefixIsComputedOnce) {
  const Llama model = tiny();
  Engine engine(model.step_model(), small);
  Request request{.prompt = counting(23), .max_new_tokens = 3};
  EXPECT_EQ(engine.submit(request).wait(), alone(model, request));
  EXPECT_EQ(engine.statistics().reused_tokens, 0);
  request.prompt[17] = 39;
  EXPECT_EQ(engine.submit(request).wait(), alone(model, request));
  EXPECT_EQ(engine.statistics().reused_tokens, 15);
  // Equal pages behind another start are not the same.
  request.prompt[0] = 39;
  EXPECT_EQ(engine.submit(request).wait(), alone(model, request));
  EXPECT_EQ(engine.statistics().reused_tokens, 15);
  EXPECT_EQ(engine.statistics().computed_tokens, 3 * 25 - 15);
  EXPECT_EQ(engine.statistics().generated_tokens, 9);
}

TEST_P(Engines, TokensStreamBeforeTheEndAndCancellingKeepsThem) {
  const Llama model = tiny();
  Engine engine(model.step_model(), small);
  std::promise<void> cancelled;
  const Request request{.prompt = {3, 14},
                        .max_new_tokens = 60,
                        .mask = [wait = cancelled.get_future().share()](auto ids, auto) {
                          if (ids.size() == 5) wait.wait();
                        }};
  const Generation generation = engine.submit(request);
  const TokenIds expected = alone(model, request);
  for (const int i : {0, 1, 2}) EXPECT_EQ(generation.next().value_or(Token{-1}).id, expected[i]);
  EXPECT_FALSE(generation.ready());
  EXPECT_EQ(generation.finish(), Finish::running);
  generation.cancel();
  cancelled.set_value();
  EXPECT_EQ(generation.wait(), TokenIds(expected.begin(), expected.begin() + 3));
  EXPECT_EQ(generation.finish(), Finish::cancelled);
  EXPECT_FALSE(generation.next());
  EXPECT_EQ(engine.statistics().used_pages, 0);
}

TEST_P(Engines, StopIdsEndARequestAndTheCachesLimitIt) {
  const Llama model = tiny();
  Engine engine(model.step_model(), small);
  const TokenIds ids = engine.submit({.prompt = {3}, .max_new_tokens = INT64_MAX}).wait();
  EXPECT_EQ(std::ssize(ids), small.cache_tokens);
  const Generation stopped = engine.submit({.prompt = {3}, .stop_ids = {ids[5]}});
  EXPECT_EQ(stopped.wait(), TokenIds(ids.begin(), std::ranges::find(ids, ids[5]) + 1));
  EXPECT_EQ(stopped.finish(), Finish::stop);
  EXPECT_EQ(engine.submit({.prompt = {3}, .max_new_tokens = 0}).wait(), TokenIds{});
}

TEST_P(Engines, EachRequestGetsAFreshSeedThatRepeatsIt) {
  Engine engine(tiny().step_model(), small);
  Request request{.prompt = {3}, .temperature = 5};
  const Generation first = engine.submit(request);
  EXPECT_NE(engine.submit(request).wait(), first.wait());
  request.seed = first.seed();
  EXPECT_EQ(engine.submit(request).wait(), first.wait());
}

TEST_P(Engines, PenaltiesEditTheLogitsAndLogProbabilitiesAreTheModelsOwn) {
  const Llama model = tiny();
  Engine engine(model.step_model(), small);
  TokenIds held{3, 14, 15};
  const Generation plain = engine.submit({.prompt = held, .max_new_tokens = 20});
  const Generation generation = engine.submit({.prompt = held,
                                               .max_new_tokens = 20,
                                               .repetition_penalty = 1.2F,
                                               .presence_penalty = 0.3F,
                                               .frequency_penalty = -0.2F,
                                               .logprobs = 2});
  while (const std::optional<Token> token = generation.next()) {
    const std::vector<float> logits = logits_after(model, held);
    std::vector<float> edited = logits;
    for (const int64_t id : std::set(held.begin(), held.end())) {
      edited[id] = edited[id] < 0 ? edited[id] * 1.2F : edited[id] / 1.2F;
      const auto times = static_cast<float>(std::count(held.begin() + 3, held.end(), id));
      if (times > 0) edited[id] -= 0.3F - 0.2F * times;
    }
    EXPECT_EQ(token->id, std::ranges::max_element(edited) - edited.begin());
    double sum = 0;
    for (const float logit : logits) sum += std::exp(logit);
    EXPECT_NEAR(token->logprob.value_or(1), logits[token->id] - std::log(sum), 1e-4);
    TokenIds order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, std::greater(), [&](int64_t id) { return logits[id]; });
    ASSERT_EQ(token->top_logprobs.size(), 2U);
    for (const int i : {0, 1}) {
      EXPECT_EQ(token->top_logprobs[i].first, order[i]);
      EXPECT_NEAR(token->top_logprobs[i].second, logits[order[i]] - std::log(sum), 1e-4);
    }
    held.push_back(token->id);
  }
  EXPECT_EQ(held.size(), 23U);
  EXPECT_NE(plain.wait(), generation.wait());
  EXPECT_FALSE(plain.next().value_or(Token{.logprob = 0}).logprob);
}

TEST_P(Engines, TheModelsRulesApplyUnlessARequestHasItsOwn) {
  const Llama model = tiny("llama3", {}, {.repetition_penalty = 1.5F, .no_repeat_ngram_size = 2});
  Engine engine(model.step_model(), small);
  Request request{.prompt = {3, 14}};
  EXPECT_EQ(engine.submit(request).wait(), alone(model, request));
  request.logit_rules = LogitRules{};
  EXPECT_EQ(engine.submit(request).wait(), alone(tiny(), request));
  EXPECT_NE(alone(model, request), alone(tiny(), request));
}

TEST_P(Engines, AMaskSeesEachTokenAndDecidesTheNext) {
  Engine engine(tiny().step_model(), small);
  const auto successor = [](std::span<const int64_t> ids, std::span<std::uint32_t> allowed) {
    std::ranges::fill(allowed, 0);
    allowed[(ids.back() + 1) / 32] = 1U << static_cast<unsigned>((ids.back() + 1) % 32);
  };
  for (const float temperature : {0.F, 1.F}) {
    const Request request{
        .prompt = {29}, .max_new_tokens = 5, .temperature = temperature, .mask = successor};
    EXPECT_EQ(engine.submit(request).wait(), (TokenIds{30, 31, 32, 33, 34}));
  }
}

TEST_P(Engines, ABadRequestFailsAlone) {
  const Llama model = tiny();
  Engine engine(model.step_model(), small);
  const Request request{.prompt = {3, 14}};
  std::optional<Pause> pause(engine);
  const Generation good = engine.submit(request);
  const Generation thrown =
      engine.submit({.prompt = {1}, .mask = [](auto, auto) { throw std::range_error("mine"); }});
  const Generation banned = engine.submit(
      {.prompt = {1}, .mask = [](auto, auto allowed) { std::ranges::fill(allowed, 0); }});
  pause.reset();
  EXPECT_ERROR(engine.submit({}), Code::argument, "the prompt is empty");
  EXPECT_ERROR(engine.submit({.prompt = {1, 4000}}), Code::argument, "the id 4000");
  EXPECT_ERROR(engine.submit({.prompt = counting(81)}), Code::limit, "cache_tokens is 80");
  EXPECT_ERROR(engine.submit({.prompt = {1}, .temperature = NAN}), Code::argument, "temperature");
  EXPECT_ERROR(engine.submit({.prompt = {1}, .logprobs = 21}), Code::argument, "logprobs is 21");
  EXPECT_ERROR(engine.submit({.prompt = {1}, .repetition_penalty = 0}), Code::argument, "penalty");
  EXPECT_ERROR(engine.submit({.prompt = {1}, .encoder_input = Tensor::from<float>({1}, {1})}),
               Code::argument, "no encoder");
  EXPECT_THROW(static_cast<void>(thrown.wait()), std::range_error);
  EXPECT_ERROR(banned.wait(), Code::data, "the mask allows none");
  EXPECT_EQ(banned.finish(), Finish::failed);
  EXPECT_EQ(good.wait(), alone(model, request));
}

TEST_P(Engines, AFullQueueIsAnErrorAndClosingCancelsWhatIsLeft) {
  EngineOptions options = small;
  options.max_waiting = 3;
  Engine engine(tiny().step_model(), options);
  std::vector<Finish> ends;
  std::vector<Generation> queued;
  {
    const Pause pause(engine);
    // The first token of the first closes the engine, from its own thread.
    queued.push_back(engine.submit({.prompt = {1}, .on_update = [&] { engine.close(); }}));
    while (queued.size() < 3) queued.push_back(engine.submit({.prompt = {1}}));
    EXPECT_ERROR(engine.submit({.prompt = {1}}), Code::limit, "max_waiting is 3");
    EXPECT_EQ(engine.statistics().waiting, 3);
  }
  for (const Generation& generation : queued) {
    EXPECT_LT(generation.wait().size(), 4U);
    ends.push_back(generation.finish());
  }
  EXPECT_THAT(ends, Each(Finish::cancelled));
  EXPECT_ERROR(engine.submit({.prompt = {1}}), Code::argument, "closed");
  EXPECT_ERROR(Engine(tiny().step_model(), {.page_size = 0}), Code::argument, "page_size is 0");
}

}  // namespace
}  // namespace runner::models
