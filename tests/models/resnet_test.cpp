#include "runner/models/resnet.h"

#include <gmock/gmock.h>

#include "models/synthetic.h"
#include "runner/models/family.h"
#include "runner/ops_runner.h"

namespace runner::models {
namespace {

using test::TempDir;

/// The greatest error against transformers at the sizes that scripts/record_transformers.py used.
double error_of(const ResNet& model, const std::string& name) {
  const OpsRunner runner(model.context(), model.graph());
  const std::int64_t stride = test::recorded(name, "stride").integer("stride");
  const Tensor expected = test::recorded_values(name);
  const JsonField sizes = test::recorded(name, "sizes");
  std::size_t used = 0;
  double worst = 0;
  for (const JsonField& entry : sizes.array("sizes")) {
    const std::vector<std::int64_t> size = test::integers(entry);
    const Shape shape{size[0], 3, size[1], size[2]};
    auto pixels = test::synthetic_weight("pixel_values", {DType::f32, shape}).to_vector<float>();
    for (float& value : pixels) value *= 8;
    const Tensor logits =
        runner.run({Tensor::from(shape, pixels).cpu(model.config().dtype)}).at("logits");
    const TensorDesc sampled(DType::f32, {logits.numel() / stride}, {stride});
    const Tensor wanted = expected.view({DType::f32, sampled.shape}, used);
    worst = std::max(worst, relative_error(logits.cpu(DType::f32).view(sampled), wanted));
    used += wanted.bytes();
  }
  EXPECT_EQ(used, expected.bytes());
  return worst;
}

using ResNetModel = test::OnEachDevice;
INSTANTIATE_ON_EACH_DEVICE(ResNetModel);

TEST_P(ResNetModel, BothKindsOfLayerAgreeWithTransformers) {
  for (const std::string name : {"resnet_basic", "resnet_bottleneck"}) {
    const TempDir folder;
    test::write_config(folder, name);
    EXPECT_EQ(read_family(folder.path()), Family::resnet);
    const ResNetConfig config = read_resnet_config(folder.path());
    save_safetensors(folder / "model.safetensors", test::synthetic_checkpoint<ResNet>(config));
    for (const bool fuse : {true, false}) {
      const Context context({.device = device(), .fuse = fuse});
      EXPECT_LT(error_of(ResNet(context, folder.path()), name), 1e-5) << name << fuse;
      EXPECT_LT(error_of(ResNet(context, folder.path(), DType::f16), name), 1e-2) << name << fuse;
    }
  }
}

TEST_P(ResNetModel, ResNet50AgreesWithTransformers) {
  const std::string name = "resnet-50";
  const auto folder = test::downloaded_model(name);
  if (!folder) GTEST_SKIP() << "needs " << name << ", which `make test` downloads";
  const Context context({.device = device()});
  const double error = error_of(ResNet(context, *folder), name);
  RecordProperty("error", testing::PrintToString(error));
  EXPECT_LT(error, 1e-4);
  if (device().is_cuda()) {
    EXPECT_LT(error_of(ResNet(context, *folder, DType::f16), name), 1e-2);
  }
}

TEST(ResNetConfig, BadOnesAreRefusedByName) {
  const TempDir folder;
  for (const auto& [changes, words] : std::vector<std::pair<std::string, std::string>>{
           {R"({"layer_type": "wide"})", "layer_type 'wide'"},
           {R"({"hidden_act": "mish"})", "hidden_act 'mish'"},
           {R"({"depths": [1, 2, 3]})", "depths has 3 stages"},
           {R"({"hidden_sizes": [8, 0]})", "hidden_sizes is 0"},
           {R"({"depths": null})", "depths must be a list"}}) {
    test::write_config(folder, "resnet_basic", changes);
    EXPECT_THAT([&] { read_resnet_config(folder.path()); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(words)));
  }
}

}  // namespace
}  // namespace runner::models
