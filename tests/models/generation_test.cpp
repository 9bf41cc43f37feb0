#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "models/synthetic.h"
#include "runner/engine.h"
#include "runner/models/decoder.h"
#include "runner/runner.h"

// Logits that are not finite, and the rules of a generation config.
namespace runner::models {
namespace {

constexpr std::int64_t spoilt_id = 7;

class Generation : public test::OnEachDevice {
 protected:
  /// The embedding of `spoilt` is NaN, and so are the logits of any sequence that holds it.
  [[nodiscard]] static Llama tiny(const LogitRules& rules = {},
                                  std::optional<std::int64_t> spoilt = {}) {
    const test::TempDir folder;
    test::write_config(folder, "llama2");
    LlamaConfig config = read_llama_config(folder.path());
    config.dtype = DType::f32;
    config.tie_word_embeddings = false;
    config.eos_token_ids.clear();
    config.logit_rules = rules;
    return {Context({.device = device()}), config,
            [&](const std::string& name, const TensorDesc& desc) {
              Tensor weight = test::synthetic_weight(name, desc);
              if (spoilt && name == "model.embed_tokens.weight") {
                static_cast<float*>(weight.data())[*spoilt * desc.shape[1]] = NAN;
              }
              return weight;
            }};
  }
};
INSTANTIATE_ON_EACH_DEVICE(Generation);

TEST_P(Generation, FromLogitsThatAreNanIsAnErrorThatNamesTheSequence) {
  const Llama model = tiny({}, spoilt_id);
  for (const float temperature : {0.F, 1.F}) {
    EXPECT_ERROR(generate(model, {{1}, {2, spoilt_id, 3}}, {.sampling = {temperature}}), Code::data,
                 "sequence 1", "NaN");
  }
  Decoder decoder(model, 2, 8);
  decoder.step({{1}, {2}});
  EXPECT_ERROR(decoder.step({{}, {spoilt_id}}), Code::data, "sequence 1", "NaN");
  EXPECT_EQ(decoder.step({{3}, {4}}), Decoder(model, 2, 8).step({{1, 3}, {2, 4}}));
}

TEST_P(Generation, TheGreedyIdsOfAStepGraphAreAFaultForNan) {
  const Llama model = tiny({}, spoilt_id);
  const OpsRunner runner(model.context(), model.step_graph({.next_ids = true}));
  TensorList caches;
  const Plan plan = runner.setup_for({{"batch", 1}, {"tokens", 1}, {"slots", 4}});
  for (const NamedDesc& cache : plan.states()) {
    caches.push_back(model.context().zeros(cache.dtype, cache.shape));
  }
  const auto next_after = [&](std::int64_t id) {
    const Tensor one = Tensor::from<std::int32_t>({1}, {1});
    return runner
        .run({Tensor::from<std::int64_t>({1, 1}, {id}), Tensor::from<std::int64_t>({1, 1}, {0}),
              one, one, Tensor::from<std::int32_t>({1}, {0})},
             caches)
        .at("next_ids")
        .to_vector<std::int64_t>();
  };
  EXPECT_EQ(next_after(1), Decoder(model, 1, 4).step({{1}}));
  EXPECT_ERROR(next_after(spoilt_id), Code::data, "NaN");
}

TEST_P(Generation, PaddingIsNeverTheCauseOfThatError) {
  // An idle sequence is padded with the id 0.
  EXPECT_EQ(Decoder(tiny({}, 0), 2, 4).step({{}, {1}}), Decoder(tiny(), 2, 4).step({{}, {1}}));
}

TEST_P(Generation, TheEngineFailsSuchARequestAndServesTheOthers) {
  const Llama model = tiny({.suppress_tokens = {spoilt_id}}, spoilt_id);
  Engine engine(model.step_model(), {.max_batch = 4, .step_tokens = 8, .cache_tokens = 64});
  const TokenIds expected = generate(model, {{1, 2}}, {.max_new_tokens = 9})[0];
  // The later rounds get pages that hold NaN.
  for (int round = 0; round < 4; ++round) {
    const auto bad = engine.submit({.prompt = {spoilt_id, 1, 2, 3, 4}});
    const auto good = engine.submit({.prompt = {1, 2}, .max_new_tokens = 9});
    EXPECT_ERROR(bad.wait(), Code::data, "NaN");
    EXPECT_EQ(good.wait(), expected);
  }
  EXPECT_EQ(engine.statistics().failed, 4);
}

TEST_P(Generation, ARepetitionPenaltyAndBansEditEachSequencesOwnLogits) {
  constexpr float penalty = 1.5F;
  const std::vector<TokenIds> prompts{{3, 14, 15}, {9}};
  const GenerateOptions options{.max_new_tokens = 24};
  const std::vector<TokenIds> plain = generate(tiny(), prompts, options);
  const std::int64_t banned = plain[0][0];
  const Llama model = tiny({.repetition_penalty = penalty, .suppress_tokens = {banned}});
  const std::vector<TokenIds> ruled = generate(model, prompts, options);
  for (std::size_t b = 0; b < prompts.size(); ++b) {
    TokenIds held = prompts[b];
    for (const std::int64_t id : ruled[b]) {
      Decoder decoder(model, 1, std::ssize(held));
      decoder.step({held});
      std::vector<float> logits = decoder.logits().to_vector<float>();
      for (const std::int64_t seen : std::set(held.begin(), held.end())) {
        logits[seen] = logits[seen] < 0 ? logits[seen] * penalty : logits[seen] / penalty;
      }
      logits[banned] = -HUGE_VALF;
      ASSERT_EQ(id, std::ranges::max_element(logits) - logits.begin());
      held.push_back(id);
    }
  }
  EXPECT_EQ(generate(model, prompts, {.max_new_tokens = 24, .logit_rules = false}), plain);
}

TEST_P(Generation, ARuleThatChangesNoLogitChangesNoDraw) {
  const GenerateOptions options{.sampling = {.temperature = 2, .top_k = 9, .seed = 5}};
  const std::vector<TokenIds> prompts{{3, 14, 15}, {9}};
  EXPECT_EQ(generate(tiny({.sequence_bias = {{{1}, 0.F}}}), prompts, options),
            generate(tiny(), prompts, options));
  EXPECT_ERROR(generate(tiny({.unsupported = {"guidance_scale"}}), prompts), Code::unsupported,
               "guidance_scale");
}

}  // namespace
}  // namespace runner::models
