#include <gmock/gmock.h>

#include "models/synthetic.h"
#include "runner/models/bert.h"
#include "runner/models/family.h"
#include "runner/models/llama.h"
#include "runner/ops_runner.h"

namespace runner::models {
namespace {

using test::TempDir;

/// Against transformers, on the padded batch that scripts/record_transformers.py used.
double error_of(const Bert& model, const std::string& name) {
  const JsonField batch = test::recorded(name, "ids");
  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> mask;
  std::vector<std::int64_t> types;
  for (const JsonField& row : batch.array("ids")) {
    int token = 0;
    for (const std::int64_t id : test::integers(row)) {
      ids.push_back(id);
      mask.push_back(id != 0 ? 1 : 0);
      types.push_back(token++ >= 3 ? 1 : 0);
    }
  }
  const Shape shape{2, std::ssize(ids) / 2};
  const OpsRunner runner(model.context(),
                         model.graph({.attention_mask = true, .token_type_ids = true}));
  const std::vector<float> all = runner
                                     .run({{"input_ids", Tensor::from(shape, ids)},
                                           {"attention_mask", Tensor::from(shape, mask)},
                                           {"token_type_ids", Tensor::from(shape, types)}})
                                     .at("last_hidden_state")
                                     .to_vector<float>();
  std::vector<float> sampled;
  const std::int64_t stride = test::recorded(name, "stride").integer("stride");
  for (std::size_t i = 0; i < all.size(); i += stride) sampled.push_back(all[i]);
  return relative_error(Tensor::from({std::ssize(sampled)}, sampled), test::recorded_values(name));
}

using BertModel = test::OnEachDevice;
INSTANTIATE_ON_EACH_DEVICE(BertModel);

TEST_P(BertModel, AgreesWithTransformersUnderEveryNaming) {
  const Context context({.device = device()});
  const TempDir folder;
  test::write_config(folder, "bert");
  const TensorMap plain = test::synthetic_checkpoint<Bert>(read_bert_config(folder.path()));
  for (const std::string prefix : {"", "bert."}) {
    for (const bool early : {false, true}) {
      TensorMap renamed;
      for (const auto& [name, tensor] : plain) {
        const bool norm = early && name.find("LayerNorm") != std::string::npos;
        const std::string other =
            name.substr(0, name.rfind('.')) + (name.ends_with("bias") ? ".beta" : ".gamma");
        renamed.emplace(prefix + (norm ? other : name), tensor);
      }
      save_safetensors(folder / "model.safetensors", renamed);
      EXPECT_LT(error_of(Bert(context, folder.path()), "bert"), 1e-5) << prefix << early;
    }
  }
  EXPECT_LT(error_of(Bert(context, folder.path(), DType::f16), "bert"), 1e-2);
}

TEST_P(BertModel, OptionalInputsDefaultAndBadOnesAreRefused) {
  const TempDir folder;
  test::write_config(folder, "bert");
  const Context context({.device = device()});
  const Bert model(context, read_bert_config(folder.path()), test::synthetic_weight);
  const auto row = [](const std::vector<std::int64_t>& values) {
    return Tensor::from({1, std::ssize(values)}, values);
  };
  const OpsRunner bare(context, model.graph());
  const OpsRunner full(context, model.graph({.attention_mask = true, .token_type_ids = true}));
  EXPECT_ERROR(bare.run({row({1, 40, 3})}), Code::data, "words", "40");
  EXPECT_ERROR(bare.run({row(std::vector<std::int64_t>(17, 1))}), Code::shape, "position");
  EXPECT_ERROR(full.run({row({1, 2, 3}), row({0, 1, 1}), row({0, 0, 0})}), Code::data, "lengths");
  EXPECT_LT(relative_error(bare.run({row({1, 2, 3})})[0],
                           full.run({row({1, 2, 3}), row({1, 1, 1}), row({0, 0, 0})})[0]),
            1e-5);
}

TEST_P(BertModel, MiniLmAgreesWithTransformers) {
  const std::string name = "all-MiniLM-L6-v2";
  const auto folder = test::downloaded_model(name);
  if (!folder) GTEST_SKIP() << "needs " << name << ", which `make test` downloads";
  const Context context({.device = device()});
  EXPECT_LT(error_of(Bert(context, *folder), name), 1e-5);
  EXPECT_LT(error_of(Bert(context, *folder, DType::f16), name), 1e-2);
}

}  // namespace
}  // namespace runner::models
