#include "runner/models/llama.h"

#include <gmock/gmock.h>

#include <set>

#include "models/synthetic.h"
#include "runner/models/decoder.h"
#include "runner/ops_runner.h"

namespace runner::models {
namespace {

using test::TempDir;
using testing::Contains;
using testing::ElementsAre;

Tensor flat(const std::vector<float>& values) { return Tensor::from({std::ssize(values)}, values); }

std::vector<float> rows(const Tensor& logits, std::int64_t first, std::int64_t count = 1) {
  const std::vector<float> all = logits.to_vector<float>();
  const std::int64_t width = logits.shape().back();
  return {all.begin() + first * width, all.begin() + (first + count) * width};
}

class LlamaModel : public test::OnEachDevice {
 protected:
  [[nodiscard]] Llama tiny(const std::string& name = "llama3", DType dtype = DType::f32) const {
    test::write_config(folder_, name);
    LlamaConfig config = read_llama_config(folder_.path());
    config.dtype = dtype;
    config.eos_token_ids.clear();
    return {Context({.device = device()}), config, test::synthetic_weight};
  }

  [[nodiscard]] Llama load() const { return {Context({.device = device()}), folder_.path()}; }
  [[nodiscard]] const TempDir& folder() const { return folder_; }
  [[nodiscard]] TensorMap checkpoint(const std::string& name) const {
    test::write_config(folder_, name);
    return test::synthetic_checkpoint<Llama>(read_llama_config(folder_.path()));
  }

  /// Against transformers, through a prefill and two decode steps.
  static double error_of(const Llama& model, const std::string& name) {
    const TokenIds ids = test::integers(test::recorded(name, "ids"));
    Decoder decoder(model, 1, std::ssize(ids));
    std::vector<float> logits;
    for (const TokenIds& step :
         {TokenIds(ids.begin(), ids.end() - 2), TokenIds{ids.end()[-2]}, TokenIds{ids.back()}}) {
      decoder.step({step});
      for (const float value : decoder.logits().to_vector<float>()) logits.push_back(value);
    }
    return relative_error(flat(logits), test::recorded_values(name));
  }

 private:
  TempDir folder_;
};
INSTANTIATE_ON_EACH_DEVICE(LlamaModel);

TEST_P(LlamaModel, StepsAgreeWithTransformers) {
  for (const std::string name : {"llama3", "llama2", "qwen2"}) {
    EXPECT_LT(error_of(tiny(name), name), 1e-5) << name;
    EXPECT_LT(error_of(tiny(name, DType::f16), name), 1e-2) << name;
    EXPECT_LT(error_of(tiny(name, DType::bf16), name), 5e-2) << name;
  }
}

TEST_P(LlamaModel, TheGraphWithoutACacheAgreesWithTransformers) {
  const Llama model = tiny();
  TokenIds ids = test::integers(test::recorded("llama3", "ids"));
  const std::int64_t real = std::ssize(ids);
  const Tensor plain =
      OpsRunner(model.context(), model.graph()).run({Tensor::from({1, real}, ids)})[0];
  EXPECT_LT(relative_error(flat(rows(plain, real - 3, 3)), test::recorded_values("llama3")), 1e-5);

  TokenIds mask(ids.size(), 1);
  ids.resize(ids.size() + 5);
  mask.resize(ids.size());
  const Tensor padded =
      OpsRunner(model.context(), model.graph({.attention_mask = true}))
          .run({Tensor::from({1, real + 5}, ids), Tensor::from({1, real + 5}, mask)})
          .at("logits");
  EXPECT_LT(relative_error(flat(rows(padded, real - 3, 3)), test::recorded_values("llama3")), 1e-5);
}

TEST_P(LlamaModel, LoadsAShardedFolder) {
  std::vector<TensorMap> shards(3);
  std::vector<std::string> index;
  for (const auto& [name, tensor] : checkpoint("qwen2")) {
    const std::size_t shard = index.size() % shards.size();
    shards[shard].emplace(name, tensor);
    index.push_back(text(R"("{}": "part-{}.safetensors")", name, shard));
  }
  for (std::size_t i = 0; i < shards.size(); ++i) {
    save_safetensors(folder() / text("part-{}.safetensors", i), shards[i]);
  }
  folder().write("model.safetensors.index.json", text(R"({{"weight_map": {{{}}}}})", join(index)));
  EXPECT_LT(error_of(load(), "qwen2"), 1e-5);

  std::filesystem::remove(folder() / "part-1.safetensors");
  EXPECT_ERROR(load(), Code::io, "part-1.safetensors");
  folder().write("model.safetensors.index.json",
                 R"({"weight_map": {"a": "../part-0.safetensors"}})");
  EXPECT_ERROR(load(), Code::format, "not a file of this folder");
}

TEST_P(LlamaModel, HoldsATiedWeightOnceUnderEitherName) {
  TensorMap tensors = checkpoint("llama3");
  EXPECT_FALSE(tensors.contains("lm_head.weight"));
  auto table = tensors.extract("model.embed_tokens.weight");
  table.key() = "lm_head.weight";
  tensors.insert(std::move(table));
  save_safetensors(folder() / "model.safetensors", tensors);

  const Llama model = load();
  EXPECT_LT(error_of(model, "llama3"), 1e-5);
  std::int64_t stored = 0;
  std::int64_t held = 0;
  for (const auto& entry : tensors) stored += entry.second.numel();
  for (const auto& entry : model.step_graph().constants()) held += entry.second.numel();
  EXPECT_EQ(held, stored);
}

TEST_P(LlamaModel, RefusesACheckpointThatDoesNotFitItsConfig) {
  TensorMap tensors = checkpoint("llama2");
  EXPECT_ERROR(load(), Code::io, "no model.safetensors");
  const auto save = [&] { save_safetensors(folder() / "model.safetensors", tensors); };
  const std::string name = "model.layers.1.mlp.up_proj.weight";
  tensors[name] = tensors[name].cpu(DType::i8);
  save();
  EXPECT_ERROR(load(), Code::dtype, name, "quantised");
  tensors[name] = Tensor::from<float>({1}, {1});
  save();
  EXPECT_ERROR(load(), Code::shape, name, "[96, 64]");
  tensors.erase(name);
  save();
  EXPECT_ERROR(load(), Code::format, name);
  std::filesystem::resize_file(folder() / "model.safetensors", 10000);
  EXPECT_ERROR(load(), Code::format, "model.safetensors", "truncated");
}

TEST_P(LlamaModel, NamesNodesByLayerAndSurvivesAGraphFile) {
  const Llama model = tiny();
  const Graph graph = model.step_graph({.next_ids = true});
  const Plan plan =
      OpsRunner(model.context(), graph).setup_for({{"batch", 2}, {"tokens", 3}, {"slots", 8}});
  std::set<std::string> paths;
  for (const KernelNodeInfo& node : plan.kernels()) {
    paths.insert(node.path);
    paths.insert(node.fused.begin(), node.fused.end());
  }
  EXPECT_THAT(paths, Contains("layer.1/attn/qkv"));
  EXPECT_TRUE(graph_from_json(model.context(), graph_to_json(graph), graph.constants()) == graph);
}

TEST_P(LlamaModel, ASequenceInABatchGetsWhatItGetsAlone) {
  const Llama model = tiny();
  const std::vector<std::vector<TokenIds>> steps{{{5}, {1, 2, 3, 4, 5, 6, 7}, {9, 8, 7}},
                                                 {{6}, {}, {11}},
                                                 {{7, 8, 9}, {12}, {}},
                                                 {{1}, {2}, {3}}};
  Decoder together(model, 3, 16);
  std::vector<Decoder> alone;
  alone.reserve(3);
  for (int b = 0; b < 3; ++b) alone.emplace_back(model, 1, 12);
  for (const auto& step : steps) {
    const TokenIds next = together.step(step);
    for (int b = 0; b < 3; ++b) {
      EXPECT_EQ(next[b], alone[b].step({step[b]})[0]);
      if (step[b].empty()) continue;
      EXPECT_LT(relative_error(flat(rows(together.logits(), b)), flat(rows(alone[b].logits(), 0))),
                1e-5);
    }
  }
  EXPECT_THAT(together.lengths(), ElementsAre(6, 9, 5));
}

TEST_P(LlamaModel, ADecoderOutlivesBadIdsAndAFullCache) {
  const Llama model = tiny();
  Decoder decoder(model, 1, 6);
  const auto expected = generate(model, {{1, 2, 3}}, {.max_new_tokens = 4});
  EXPECT_ERROR(generate(decoder, {{1, 2, 3}}, {.max_new_tokens = 5}), Code::data,
               "KV cache is full");
  EXPECT_EQ(generate(decoder, {{1, 2, 3}}, {.max_new_tokens = 4}), expected);

  decoder.reset();
  decoder.step({{1, 2}});
  EXPECT_ERROR(decoder.step({{3, 40}}), Code::data, "token id 40", "[0, 40)");
  EXPECT_ERROR(decoder.step({{-1}}), Code::data, "token id -1");
  EXPECT_ERROR(decoder.step({{1, 1, 1, 1, 1}}), Code::data, "2 of 6");
  EXPECT_ERROR(decoder.step({{1}, {2}}), Code::argument, "not 2 lists");
  EXPECT_EQ(decoder.step({{3}})[0], expected[0][0]);

  EXPECT_ERROR(generate(decoder, {{1}, {2}}), Code::argument, "2 prompts");
  EXPECT_ERROR(generate(model, {{1}, {}}), Code::argument, "prompt 1 is empty");
  EXPECT_ERROR(generate(model, {{1}}, {.max_new_tokens = INT64_MAX}), Code::limit, "slots");
  EXPECT_ERROR(Decoder(model, 0, 4), Code::argument, "at least 1");
}

TEST_P(LlamaModel, GenerationEndsAtEosOrWhenTheCallbackSays) {
  const Llama endless = tiny("llama2");
  const std::vector<TokenIds> prompts{{3, 14, 15}, {27}};
  const auto full = generate(endless, prompts, {.max_new_tokens = 8});
  ASSERT_EQ(full[0].size(), 8);
  ASSERT_EQ(full[1].size(), 8);

  std::vector<TokenIds> told(2);
  const auto stopped = generate(
      endless, prompts, {.max_new_tokens = 8, .on_token = [&](std::size_t b, std::int64_t id) {
                           told[b].push_back(id);
                           return b == 1 || told[b].size() < 3;
                         }});
  EXPECT_EQ(stopped, told);
  EXPECT_THAT(stopped, ElementsAre(TokenIds(full[0].begin(), full[0].begin() + 3), full[1]));

  LlamaConfig config = endless.config();
  config.eos_token_ids = {-5, full[0][3]};
  const Llama ending(endless.context(), config, test::synthetic_weight);
  const TokenIds until_eos(full[0].begin(), std::ranges::find(full[0], full[0][3]) + 1);
  EXPECT_EQ(generate(ending, prompts, {.max_new_tokens = 8})[0], until_eos);
  EXPECT_EQ(generate(ending, prompts, {.max_new_tokens = 8, .stop_at_eos = false}), full);
}

TEST_P(LlamaModel, OnePlanServesEveryDecodeStep) {
  const Llama model = tiny();
  Decoder decoder(model, 2, 32);
  decoder.step({{1, 2, 3}, {4}});
  const Statistics before = model.context().statistics();
  for (int i = 0; i < 20; ++i) decoder.step({{5}, {6}});
  const Statistics after = model.context().statistics();
  EXPECT_EQ(after.plans.misses, before.plans.misses);
  EXPECT_EQ(after.captures, before.captures);
  EXPECT_NE(after.launches, before.launches);
}

}  // namespace
}  // namespace runner::models
