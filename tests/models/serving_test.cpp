#include <gmock/gmock.h>

#include "models/synthetic.h"
#include "runner/models/decoder.h"
#include "runner/runner.h"

namespace runner::models {
namespace {

class LlamaServing : public test::OnEachDevice {
 protected:
  [[nodiscard]] static Llama tiny(const std::string& name) {
    const test::TempDir folder;
    test::write_config(folder, name);
    LlamaConfig config = read_llama_config(folder.path());
    config.dtype = DType::f32;
    config.eos_token_ids.clear();
    return {Context({.device = device()}), config, test::synthetic_weight};
  }
};
INSTANTIATE_ON_EACH_DEVICE(LlamaServing);

TEST_P(LlamaServing, ThePagedStepAgreesWithTransformersInChunks) {
  for (const std::string name : {"llama3", "mistral"}) {
    const Llama model = tiny(name);
    const Context& context = model.context();
    const Graph graph = model.paged_step_graph();
    EXPECT_TRUE(graph_from_json(context, graph_to_json(graph), graph.constants()) == graph);
    const OpsRunner runner(context, graph);
    const LlamaConfig& config = model.config();
    TensorList pools;
    while (pools.size() < graph.states().size()) {
      pools.push_back(
          context.zeros(DType::f32, {4, 4, config.num_key_value_heads, config.head_dim}));
    }
    const TokenIds ids = test::integers(test::recorded(name, "ids"));
    const std::vector<std::int32_t> pages{3, 0, 2};
    std::vector<float> logits;
    std::int32_t done = 0;
    for (const std::int32_t count : {7, 3, 1, 1}) {
      TokenIds positions;
      TokenIds slots;
      for (std::int64_t at = done; at < done + count; ++at) {
        positions.push_back(at);
        slots.push_back(pages[at / 4] * std::int64_t{4} + at % 4);
      }
      const TensorList outputs = runner.run(
          {Tensor::from({count}, TokenIds(ids.begin() + done, ids.begin() + done + count)),
           Tensor::from({count}, positions), Tensor::from({count}, slots),
           Tensor::from<std::int32_t>({2}, {0, count}),
           Tensor::from<std::int32_t>({1}, {done + count}), Tensor::from({1, 3}, pages),
           Tensor::from<std::int32_t>({1}, {count - 1})},
          pools);
      done += count;
      if (done < 10) continue;
      for (const float value : outputs[0].to_vector<float>()) logits.push_back(value);
    }
    EXPECT_LT(
        relative_error(Tensor::from({std::ssize(logits)}, logits), test::recorded_values(name)),
        1e-5)
        << name;
  }
}

TEST_P(LlamaServing, ASeedFixesWhatAPromptYieldsInAnyBatch) {
  const Llama model = tiny("llama3");
  const auto yielded = [&](const std::vector<TokenIds>& prompts, const Sampling& sampling) {
    return generate(model, prompts, {.max_new_tokens = 12, .sampling = sampling}).back();
  };
  const TokenIds prompt{3, 14, 15};
  const TokenIds drawn = yielded({prompt}, {.temperature = 3, .seed = 1});
  EXPECT_EQ(yielded({{9, 2, 6, 5, 3}, {1}, prompt}, {.temperature = 3, .seed = 1}), drawn);
  EXPECT_NE(yielded({prompt}, {.temperature = 3, .seed = 2}), drawn);
  const TokenIds greedy = yielded({prompt}, {});
  EXPECT_NE(greedy, drawn);
  EXPECT_EQ(yielded({prompt}, {.temperature = 3, .top_k = 1}), greedy);
  EXPECT_EQ(yielded({prompt}, {.temperature = 3, .top_p = 0}), greedy);

  EXPECT_ERROR(yielded({prompt}, {.temperature = -1}), Code::argument, "temperature is -1");
  EXPECT_ERROR(yielded({prompt}, {.top_k = -1}), Code::argument, "top_k is -1");
  EXPECT_ERROR(yielded({prompt}, {.top_p = 1.5}), Code::argument, "top_p is 1.5");
  EXPECT_ERROR(Decoder(model, 2, 4).set_sampling(2, {}), Code::argument, "no sequence 2");
}

}  // namespace
}  // namespace runner::models
