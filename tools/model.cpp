#include "tools/model.h"

#include <strings.h>

#include <algorithm>
#include <cmath>
#include <system_error>

#include "measure/tables.h"
#include "runner/models/bert.h"
#include "runner/models/resnet.h"
#include "runner/onnx.h"
#include "src/base/fnv.h"
#include "src/base/json.h"
#include "src/base/suggest.h"
#include "tools/progress.h"

namespace runner::tools {
namespace {

namespace fs = std::filesystem;

bool is_model_config(const fs::path& path) {
  const auto read = [&] { return read_json(path, std::size_t{256} << 20U); };
  return in_file(path, read).find("model_type").has_value();
}

/// Keeps activations near unit size: a matrix or a convolution's filter preserves the variance of
/// what it multiplies, a bias or a mean is small, and any other vector is taken for a scale.
RandomOptions weight_distribution(std::string_view name, const Shape& shape) {
  if (shape.size() >= 2) {
    const std::int64_t depth = shape.size() == 4 ? shape[1] * shape[2] * shape[3] : shape.back();
    return {.deviation = 1 / std::sqrt(static_cast<float>(std::max<std::int64_t>(depth, 1)))};
  }
  const bool bias = name.find("bias") != std::string_view::npos || name.ends_with("mean");
  return {.mean = bias ? 0.0F : 1.0F, .deviation = 0.1F};
}

}  // namespace

bool is_onnx_file(const fs::path& path) {
  std::error_code error;
  return ::strcasecmp(path.extension().c_str(), ".onnx") == 0 && !fs::is_directory(path, error);
}

Tensor clone(const Context& context, const Tensor& tensor, DType dtype) {
  Tensor result = context.empty(dtype, tensor.shape());
  copy(result, tensor.cpu(dtype));
  context.synchronize();
  return result;
}

Model::Model(const Flags& flags, WeightUse use) : flags_(flags), use_(use) {
  if (!flags.dtype.empty()) dtype_ = parse_dtype(flags.dtype);
  quantization_ = parse_quantization(flags.quantize);
  const fs::path path = flags.model;
  if (std::error_code error; fs::is_directory(path, error)) {
    if (!fs::exists(path / "config.json", error) && !fs::exists(path / "step_model.json", error) &&
        fs::exists(path / "graph.json", error)) {
      fail(Code::argument, "{} is an export; give {} --weights {}", path, path / "graph.json",
           path / "weights.safetensors");
    }
    family_ = models::read_family(path);
  } else if (is_onnx_file(path)) {
    if (!flags.weights.empty())
      fail(Code::argument, "{} has its own weights; leave out --weights", path);
  } else if (path.extension() == ".safetensors") {
    fail(Code::argument, "{} holds only tensors; give its folder, or a graph file and --weights",
         path);
  } else if (path.filename() == "config.json" && is_model_config(path)) {
    fail(Code::argument, "{} is not a graph file; give the folder that holds it", path);
  }
  if (flags.step && family_ != models::Family::llama && !is_exported()) {
    fail(Code::argument, "--step needs a folder of the Llama family, or of `opsrunner export`");
  }
  for (const std::string& file : flags.weights) files_.emplace_back(file);
  for (const std::string& name : flags.inputs) {
    const SafetensorsFile file(name);
    for (const std::string& key : file.names()) {
      if (!given_.emplace(key, file.at(key)).second) {
        fail(Code::argument, "{}: an earlier --inputs file also has '{}'", name, key);
      }
    }
  }
}

bool Model::is_graph_file() const { return !family_ && !is_onnx_file(flags_.model); }

Loaded Model::load(const Context& context) {
  // It covers the runner too, which uploads the weights that are still in their files.
  const ProgressLine line(context, "loading " + flags_.model);
  const Graph graph = build(context, dtype_);
  return {graph, OpsRunner(context, graph)};
}

models::Llama Model::llama(const Context& context) {
  const ProgressLine line(context, "loading " + flags_.model);
  return load_llama(context, dtype_);
}

models::Exported Model::exported(const Context& context) {
  const ProgressLine line(context, "loading " + flags_.model);
  return load_exported(context, dtype_);
}

Graph Model::build(const Context& context, std::optional<DType> dtype) {
  if (!family_) {
    const Graph graph = is_graph_file() ? load_graph(context, flags_.model, weights(context), dtype)
                                        : load_onnx(context, flags_.model, dtype);
    return quantize_linears(context, graph, quantization_);
  }
  if (is_exported()) {
    const models::Exported model = load_exported(context, dtype);
    return flags_.step ? model.step_model().step : model.graph();
  }
  const bool masked = given_.contains("attention_mask");
  if (family_ == models::Family::llama) {
    const models::Llama model = load_llama(context, dtype);
    return flags_.step ? model.step_graph() : model.graph({.attention_mask = masked});
  }
  if (family_ == models::Family::resnet) {
    if (quantization_ != Quantization::none)
      fail(Code::argument, "--quantize converts linear layers, not a ResNet's convolutions");
    if (reads_checkpoint()) return models::ResNet(context, flags_.model, dtype).graph();
    models::ResNetConfig config = models::read_resnet_config(flags_.model);
    config.dtype = dtype.value_or(config.dtype);
    return models::ResNet(context, config, weights(context)).graph();
  }
  const models::BertGraphOptions options{.attention_mask = masked,
                                         .token_type_ids = given_.contains("token_type_ids")};
  if (reads_checkpoint())
    return models::Bert(context, flags_.model, dtype, quantization_).graph(options);
  models::BertConfig config = models::read_bert_config(flags_.model);
  config.dtype = dtype.value_or(config.dtype);
  config.quantization = quantization_;
  return models::Bert(context, config, weights(context)).graph(options);
}

models::Exported Model::load_exported(const Context& context, std::optional<DType> dtype) {
  return {context, flags_.model, dtype, quantization_,
          reads_checkpoint() ? WeightSource() : weights(context)};
}

models::Llama Model::load_llama(const Context& context, std::optional<DType> dtype) {
  if (family_ != models::Family::llama) {
    fail(Code::argument, "{} is not a folder of the Llama family, or of `opsrunner export`",
         flags_.model);
  }
  if (reads_checkpoint()) return {context, flags_.model, dtype, quantization_};
  models::LlamaConfig config = models::read_llama_config(flags_.model);
  config.dtype = dtype.value_or(config.dtype);
  config.quantization = quantization_;
  const auto is_given = [&](std::string_view name) {
    return std::ranges::any_of(files_, [&](const auto& file) { return file.contains(name); });
  };
  // As in a checkpoint, a head that is stored beside the embedding is used.
  if (is_given("lm_head.weight") && is_given("model.embed_tokens.weight")) {
    config.tie_word_embeddings = false;
  }
  return {context, config, weights(context)};
}

/// A folder with nothing but its config will do if the weights can be made up.
bool Model::reads_checkpoint() const {
  if (!files_.empty()) return false;
  if (use_ == WeightUse::values && !flags_.seed) return true;
  std::error_code error;
  const fs::path folder =
      is_exported() ? models::Exported::checkpoint_of(flags_.model) : fs::path(flags_.model);
  return std::ranges::any_of(fs::directory_iterator(folder, error), [](const auto& entry) {
    return entry.path().extension() == ".safetensors";
  });
}

WeightSource Model::weights(const Context& context) {
  return [this, context](const std::string& name, const TensorDesc& desc) {
    if (const auto kept = kept_.find(name); kept != kept_.end()) return kept->second;
    Tensor tensor = find_weight(context, name, desc);
    if (flags_.check || !flags_.keep.empty()) kept_.emplace(name, tensor);
    return tensor;
  };
}

Tensor Model::find_weight(const Context& context, const std::string& name,
                          const TensorDesc& desc) const {
  const auto holds = [&](const SafetensorsFile& file) { return file.contains(name); };
  if (std::ranges::count_if(files_, holds) > 1) {
    fail(Code::argument, "more than one --weights file has '{}'", name);
  }
  if (const auto file = std::ranges::find_if(files_, holds); file != files_.end()) {
    const Tensor stored = file->at(name);
    return clone(context, stored, stored.dtype());
  }
  if (use_ == WeightUse::shapes) return context.zeros(desc.dtype, desc.shape);
  if (files_.empty() && !flags_.seed) {
    fail(Code::argument, "no weights were given; pass --weights FILE or --random SEED");
  }
  if (!flags_.seed) {
    std::vector<std::string> known;
    for (const SafetensorsFile& file : files_) {
      std::ranges::move(file.names(), std::back_inserter(known));
    }
    fail(Code::argument, "no --weights file has '{}'{}", name, suggest(name, known));
  }
  if (!files_.empty()) {
    warn(text("no --weights file has '{}', so it is random", name));
  }
  Tensor tensor = context.empty(desc);
  random_fill(tensor, fnv_hash(name, *flags_.seed), weight_distribution(name, desc.shape));
  return tensor;
}

}  // namespace runner::tools
