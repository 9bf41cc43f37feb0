#include "runner/models/resnet.h"

#include "models/checkpoint.h"
#include "models/resnet_config.h"
#include "models/weights.h"
#include "runner/ops.h"
#include "runner/ops/vision.h"
#include "src/base/format.h"

namespace runner::models {
namespace {

/// A convolution and the batch norm after it.
struct ConvNorm {
  Module conv;
  std::int64_t stride = 1;
  TensorMap norm;  ///< By the names in the checkpoint.
  std::string norm_prefix;

  static constexpr std::array norm_terms{"running_mean", "running_var", "weight", "bias"};

  Value apply(Graph& graph, const Value& input, const std::string& node) const {
    const ops::Conv2d op{.stride = {stride}, .padding = {conv.weight.shape().back() / 2}};
    std::vector<Operand> operands{conv.apply(graph, op, input, node)};
    for (const char* term : norm_terms) {
      operands.emplace_back(graph.constant(norm_prefix + term, norm.at(term)));
    }
    return graph.add(ops::BatchNorm{}, operands, node + "_norm");
  }
};

struct Layer {
  std::int64_t inputs = 0;
  std::optional<ConvNorm> shortcut{};
  std::vector<ConvNorm> path{};
};

class Loader {
 public:
  Loader(const Context& context, const ResNetConfig& config, const WeightSource& source)
      : config_(config),
        weights_(context, source, config.dtype),
        terms_(context, source, DType::f32) {}

  [[nodiscard]] ConvNorm conv(const std::string& name, std::int64_t inputs, std::int64_t outputs,
                              std::int64_t size, std::int64_t stride) const {
    const std::string own = name + ".convolution";
    ConvNorm result{{own, weights_.tensor(own + ".weight", {outputs, inputs, size, size}), {}},
                    stride,
                    {},
                    name + ".normalization."};
    for (const char* term : ConvNorm::norm_terms) {
      result.norm.emplace(term, terms_.tensor(result.norm_prefix + term, {outputs}));
    }
    return result;
  }

  [[nodiscard]] Layer layer(const std::string& name, std::int64_t inputs, std::int64_t outputs,
                            std::int64_t stride) const {
    Layer result{inputs};
    if (inputs != outputs || stride != 1) {
      result.shortcut = conv(name + ".shortcut", inputs, outputs, 1, stride);
    }
    if (config_.layer_type == "basic") {
      result.path = {conv(name + ".layer.0", inputs, outputs, 3, stride),
                     conv(name + ".layer.1", outputs, outputs, 3, 1)};
      return result;
    }
    const std::int64_t neck = outputs / 4;
    const bool early = config_.downsample_in_bottleneck;
    result.path = {conv(name + ".layer.0", inputs, neck, 1, early ? stride : 1),
                   conv(name + ".layer.1", neck, neck, 3, early ? 1 : stride),
                   conv(name + ".layer.2", neck, outputs, 1, 1)};
    return result;
  }

  [[nodiscard]] Module classifier() const {
    return weights_.matrix("classifier.1", config_.num_labels, config_.hidden_sizes.back(), true);
  }

 private:
  const ResNetConfig& config_;
  WeightLoader weights_;
  WeightLoader terms_;
};

Value activate(Graph& graph, const std::string& name, const Value& x, const std::string& node) {
  if (name == "relu6") return graph.add(ops::Clamp{}, {x, 0, 6}, node);
  if (name == "relu") return graph.add(ops::Relu{}, {x}, node);
  return name == "gelu" ? graph.add(ops::Gelu{}, {x}, node) : graph.add(ops::Silu{}, {x}, node);
}

Graph layer_graph(const ResNetConfig& config, const Layer& layer, const std::string& name) {
  Graph graph(name);
  Value x = graph.input("hidden", config.dtype, {"batch", layer.inputs, "height", "width"});
  const Value residual = layer.shortcut ? layer.shortcut->apply(graph, x, "shortcut") : x;
  for (std::size_t i = 1; i <= layer.path.size(); ++i) {
    x = layer.path[i - 1].apply(graph, x, text("conv{}", i));
    // In transformers, `hidden_act` does not reach these.
    if (i < layer.path.size()) x = graph.add(ops::Relu{}, {x}, text("act{}", i));
  }
  x = graph.add(ops::Add{}, {x, residual}, "residual");
  graph.output("result", activate(graph, config.hidden_act, x, "act"));
  return graph;
}

}  // namespace

struct ResNet::State {
  State(Context owner, ResNetConfig sizes, const WeightSource& source)
      : context(std::move(owner)), config(std::move(sizes)) {
    check_config(config);
    const Loader loader(context, config, source);
    std::int64_t channels = config.embedding_size;
    stem = loader.conv("resnet.embedder.embedder", config.num_channels, channels, 7, 2);
    for (std::size_t stage = 0; stage < config.depths.size(); ++stage) {
      std::vector<Layer>& layers = stages.emplace_back();
      for (std::int64_t i = 0; i < config.depths[stage]; ++i) {
        const bool halves = i == 0 && (stage > 0 || config.downsample_in_first_stage);
        layers.push_back(loader.layer(text("resnet.encoder.stages.{}.layers.{}", stage, i),
                                      channels, config.hidden_sizes[stage], halves ? 2 : 1));
        channels = config.hidden_sizes[stage];
      }
    }
    classifier = loader.classifier();
  }

  Context context;
  ResNetConfig config;
  ConvNorm stem;
  std::vector<std::vector<Layer>> stages;
  Module classifier;
};

ResNet::ResNet(const Context& context, const std::filesystem::path& folder,
               std::optional<DType> dtype) {
  ResNetConfig config = read_resnet_config(folder);
  config.dtype = dtype.value_or(config.dtype);
  const auto no_aliases = [](const std::string& /*name*/) { return std::vector<std::string>(); };
  state_ = std::make_shared<State>(context, config, Checkpoint(folder, no_aliases));
}

ResNet::ResNet(const Context& context, const ResNetConfig& config, const WeightSource& weights)
    : state_(std::make_shared<State>(context, config, weights)) {}

const Context& ResNet::context() const { return state_->context; }
const ResNetConfig& ResNet::config() const { return state_->config; }

Graph ResNet::graph() const {
  Graph graph("resnet");
  Value x = graph.input("pixel_values", config().dtype,
                        {"batch", config().num_channels, "height", "width"});
  x = activate(graph, config().hidden_act, state_->stem.apply(graph, x, "stem"), "stem_act");
  x = graph.add(ops::MaxPool2d{.kernel_size = {3}, .stride = {2}, .padding = {1}}, {x},
                "stem_pool");
  for (std::size_t stage = 0; stage < state_->stages.size(); ++stage) {
    for (std::size_t i = 0; i < state_->stages[stage].size(); ++i) {
      const std::string name = text("stage{}.{}", stage, i);
      x = graph.call(layer_graph(config(), state_->stages[stage][i], name), {x}, name).front();
    }
  }
  x = graph.add(ops::AdaptiveAvgPool2d{{1}}, {x}, "pool");
  x = graph.add(ops::Reshape{{"batch", config().hidden_sizes.back()}}, {x}, "flatten");
  graph.output("logits", state_->classifier.apply(graph, ops::Linear{}, x, "classifier"));
  return graph;
}

}  // namespace runner::models
