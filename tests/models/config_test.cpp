#include <gmock/gmock.h>

#include "models/synthetic.h"
#include "runner/models/bert.h"
#include "runner/models/family.h"
#include "runner/models/llama.h"

namespace runner::models {
namespace {

using test::TempDir;
using testing::ElementsAre;

TEST(ModelConfig, ReadsTheFormBeforeTransformers5) {
  const TempDir folder;
  folder.write("config.json", R"({
    "architectures": ["LlamaForCausalLM"], "model_type": "llama", "torch_dtype": "bfloat16",
    "vocab_size": 100, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2,
    "num_attention_heads": 4, "rms_norm_eps": 1e-5, "eos_token_id": 2, "rope_theta": 500000.0,
    "rope_scaling": {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 2.0,
                     "high_freq_factor": 5.0, "original_max_position_embeddings": 4096}})");
  const LlamaConfig config = read_llama_config(folder.path());
  EXPECT_EQ(read_family(folder.path()), Family::llama);
  EXPECT_EQ(config.dtype, DType::bf16);
  EXPECT_EQ(config.num_key_value_heads, 4);
  EXPECT_EQ(config.head_dim, 16);
  EXPECT_EQ(config.rms_norm_eps, 1e-5);
  EXPECT_TRUE(Op(config.rope) == Op(ops::Rope{500000, false, "llama3", 32, 2, 5, 4096}));
  EXPECT_THAT(config.eos_token_ids, ElementsAre(2));

  folder.write("generation_config.json", R"({"eos_token_id": [7, 9], "temperature": 0.6})");
  EXPECT_THAT(read_llama_config(folder.path()).eos_token_ids, ElementsAre(7, 9));
  folder.write("generation_config.json", R"({"do_sample": true})");
  EXPECT_THAT(read_llama_config(folder.path()).eos_token_ids, ElementsAre(2));
}

TEST(ModelConfig, RefusesByNameWhatItDoesNotSupport) {
  struct Row {
    const char* model;
    const char* changes;
    Code code;
    const char* word;
  };
  constexpr Code unsupported = Code::unsupported;
  const TempDir folder;
  for (const Row& row : std::vector<Row>{
           {"llama3", R"({"model_type": "mamba"})", unsupported, "model_type 'mamba'"},
           {"llama3", R"({"hidden_act": "gelu"})", unsupported, "hidden_act 'gelu'"},
           {"llama3", R"({"rope_parameters": {"rope_type": "yarn"}})", unsupported, "'yarn'"},
           {"llama3", R"({"rope_parameters": {"rope_theta": null}})", Code::format, "rope_theta"},
           {"llama3", R"({"rope_parameters": {"type": "linear"}})", Code::format, "'factor'"},
           {"llama3", R"({"rope_scaling": {"type": "linear", "factor": 2}})", Code::format,
            "disagree"},
           {"llama3", R"({"is_causal": false})", unsupported, "is_causal"},
           {"llama3", R"({"partial_rotary_factor": 0.5})", unsupported, "partial_rotary_factor"},
           {"llama3", R"({"sliding_window": 128})", unsupported, "sliding_window"},
           {"llama3", R"({"quantization_config": {}})", unsupported, "quantization_config"},
           {"llama3", R"({"attention_chunk_size": 8})", unsupported, "attention_chunk_size"},
           {"llama3", R"({"per_layer_config": {"0": {}}})", unsupported, "per_layer_config"},
           {"llama3", R"({"transformers_weights": "other.safetensors"})", unsupported, "other"},
           {"llama3", R"({"architectures": ["LlamaForTokenClassification"]})", unsupported,
            "Token"},
           {"llama3", R"({"dtype": "int8"})", unsupported, "i8"},
           {"llama3", R"({"num_key_value_heads": 3})", Code::shape, "num_key_value_heads (3)"},
           {"llama3", R"({"num_attention_heads": 0})", Code::argument, "num_attention_heads"},
           {"llama3", R"({"hidden_size": "64"})", Code::format, "hidden_size"},
           {"qwen2", R"({"use_sliding_window": true, "sliding_window": 0})", Code::argument,
            "sliding_window"},
           {"qwen2", R"({"use_sliding_window": true, "sliding_window": 4,
                         "layer_types": ["sliding_attention", "full_attention"]})",
            unsupported, "must be the last ones"},
           {"qwen2", R"({"layer_types": ["full_attention", "sliding_attention"]})", unsupported,
            "no window"},
           {"qwen2", R"({"layer_types": ["full_attention"]})", Code::format, "layer_types"},
           {"bert", R"({"position_embedding_type": "relative_key"})", unsupported, "relative_key"},
           {"bert", R"({"is_decoder": true})", unsupported, "is_decoder"},
           {"bert", R"({"hidden_act": "mish"})", unsupported, "hidden_act 'mish'"},
           {"bert", R"({"layer_norm_eps": null})", Code::format, "layer_norm_eps"},
           {"bert", R"({"num_attention_heads": 5})", Code::shape, "num_attention_heads (5)"},
       }) {
    test::write_config(folder, row.model, row.changes);
    const auto read = [&] {
      const bool bert = read_family(folder.path()) == Family::bert;
      return bert ? read_bert_config(folder.path()).dtype : read_llama_config(folder.path()).dtype;
    };
    EXPECT_ERROR(read(), row.code, "config.json", row.word) << row.changes;
  }
  EXPECT_ERROR(read_llama_config(folder.path()), Code::unsupported, "model_type 'bert'");
  EXPECT_ERROR(read_family(folder / "absent"), Code::io, "absent/config.json");
}

}  // namespace
}  // namespace runner::models
