#include "runner/engine.h"

#include <gtest/gtest.h>

#include <atomic>
#include <random>
#include <thread>

#include "models/synthetic.h"
#include "runner/models/decoder.h"

namespace runner::test {
namespace {

using EngineThreads = OnEachDevice;
using models::TokenIds;
using std::int64_t;

TEST_P(EngineThreads, TenThousandRequestsEachGetTheirOwnResultAndLoseNoPage) {
  constexpr int threads = 8;
  constexpr int rounds = 250;
  constexpr int at_once = 5;
  const TempDir folder;
  write_config(folder, "llama3", R"({"num_hidden_layers": 1})");
  models::LlamaConfig config = models::read_llama_config(folder.path());
  config.dtype = DType::f32;
  const models::Llama model(Context({.device = device()}), config, synthetic_weight);

  // Five prefixes, each with several endings.
  std::vector<std::pair<Request, TokenIds>> kinds;
  for (int64_t kind = 0; kind < 60; ++kind) {
    Request request{.max_new_tokens = 1 + kind % 19, .temperature = 2, .seed = kind};
    for (int64_t i = 0; i < 2 + kind % 11; ++i)
      request.prompt.push_back((i < 8 ? kind % 5 + i * i : kind + i) % 40);
    kinds.emplace_back(
        request, generate(model, {request.prompt},
                          {.max_new_tokens = request.max_new_tokens,
                           .sampling = {.temperature = 2, .seed = request.seed.value_or(0)}})[0]);
  }

  Engine engine(model.step_model(),
                {.max_batch = 16, .step_tokens = 24, .cache_tokens = 96, .page_size = 2});
  std::atomic<int> right = 0;
  const auto submit_and_check = [&](unsigned thread) {
    std::mt19937 random(thread);
    for (int round = 0; round < rounds; ++round) {
      std::vector<std::pair<Generation, TokenIds>> open;
      while (open.size() < at_once) {
        const auto& [request, expected] = kinds[random() % kinds.size()];
        open.emplace_back(engine.submit(request), expected);
      }
      if (round % 2 == 0) static_cast<void>(open[0].first.next());
      open[0].first.cancel();
      static_cast<void>(engine.statistics());
      for (auto& [generation, expected] : open) {
        const TokenIds ids = generation.wait();
        const bool may_be_short = &generation == &open[0].first;
        if (may_be_short && generation.finish() == Finish::cancelled)
          expected.resize(std::min(ids.size(), expected.size()));
        right += ids == expected ? 1 : 0;
      }
    }
  };
  std::vector<std::jthread> running(threads);
  for (int i = 0; i < threads; ++i) running[i] = std::jthread(submit_and_check, i);
  running.clear();

  const EngineStatistics counts = engine.statistics();
  EXPECT_EQ(right, threads * rounds * at_once);
  EXPECT_EQ(counts.completed + counts.cancelled, right);
  EXPECT_EQ(counts.used_pages, 0);
  EXPECT_GT(counts.cancelled, 500);
  EXPECT_GT(counts.preemptions, 100);
  EXPECT_GT(counts.reused_tokens, 10'000);
  // One request can still have every page.
  const Request whole{.prompt = {1}, .max_new_tokens = 96, .stop_at_eos = false};
  EXPECT_EQ(engine.submit(whole).wait().size(), 96U);
}
INSTANTIATE_ON_EACH_DEVICE(EngineThreads);

}  // namespace
}  // namespace runner::test
