#include <gmock/gmock.h>

#include "models/synthetic.h"
#include "runner/models/llama.h"

namespace runner::models {
namespace {

TEST(ModelWeights, OneThatDoesNotFitTheTypeIsNamed) {
  const test::TempDir folder;
  test::write_config(folder, "llama2");
  LlamaConfig config = read_llama_config(folder.path());
  const Context context({.device = Device::cpu()});
  for (const std::string name : {"model.norm.weight", "model.layers.1.self_attn.k_proj.weight"}) {
    for (const DType stored : {DType::f32, DType::bf16}) {
      const auto source = [&](const std::string& asked, const TensorDesc& desc) {
        std::vector<float> values = test::synthetic_weight(asked, desc).to_vector<float>();
        if (asked == name) values.back() = -1e5;
        return Tensor::from(desc.shape, values).cpu(stored);
      };
      config.dtype = DType::f16;
      EXPECT_ERROR(Llama(context, config, source), Code::dtype, name, "does not fit f16", "bf16");
      config.dtype = DType::bf16;
      EXPECT_NO_THROW(Llama(context, config, source));
    }
  }
}

}  // namespace
}  // namespace runner::models
