#include "benchmarks/workloads/workloads.h"

#include <charconv>
#include <cmath>

#include "benchmarks/llama_shapes.h"
#include "measure/random_tensors.h"
#include "runner/models/bert.h"
#include "runner/models/llama.h"
#include "runner/models/resnet.h"
#include "src/base/format.h"

namespace runner::workloads {
namespace {

using tools::RandomTensors;

/// A step whose tokens fill the last slots of caches that are full otherwise.
struct LlamaStep {
  models::LlamaConfig shape;
  std::int64_t batch = 1;
  std::int64_t tokens = 1;
  std::int64_t slots = 1;

  Instance operator()(const Context& context, DType dtype,
                      std::optional<std::int64_t> layers) const {
    models::LlamaConfig config = shape;
    config.dtype = dtype;
    config.num_hidden_layers = layers.value_or(config.num_hidden_layers);
    const RandomTensors random(context, DType::bf16);
    const Graph graph = models::Llama(context, config, random.weights()).step_graph();

    std::vector<std::int64_t> positions;
    std::vector<std::int32_t> last_rows;
    for (std::int64_t b = 0; b < batch; ++b) {
      for (std::int64_t t = slots - tokens; t < slots; ++t) positions.push_back(t);
      last_rows.push_back(static_cast<std::int32_t>((b + 1) * tokens - 1));
    }
    const auto lengths = [&](std::int64_t length) {
      const std::vector values(last_rows.size(), static_cast<std::int32_t>(length));
      return context.to_device(Tensor::from({batch}, values));
    };
    const TensorList inputs{
        {"input_ids", random.token_ids(batch, tokens, config.vocab_size)},
        {"position_ids", context.to_device(Tensor::from({batch, tokens}, positions))},
        {"kv_lengths", lengths(slots)},
        {"query_lengths", lengths(tokens)},
        {"last_rows", context.to_device(Tensor::from({batch}, last_rows))}};

    const TensorDesc cache(dtype, {batch, config.num_key_value_heads, slots, config.head_dim});
    TensorList caches;
    for (const Port& port : graph.states()) caches.push_back(random.normal(port.name, cache, 0, 1));
    return {OpsRunner(context, graph), inputs, caches};
  }
};

/// BERT base on sequences that all have full length.
struct BertBatch {
  std::int64_t batch = 1;
  std::int64_t tokens = 1;

  Instance operator()(const Context& context, DType dtype,
                      std::optional<std::int64_t> layers) const {
    models::BertConfig config{.dtype = dtype, .layer_norm_eps = 1e-5};
    config.num_hidden_layers = layers.value_or(config.num_hidden_layers);
    const RandomTensors random(context, DType::f16);
    return {OpsRunner(context, models::Bert(context, config, random.weights()).graph()),
            {random.token_ids(batch, tokens, config.vocab_size)},
            {}};
  }
};

/// ResNet-50 on channels-last images.
struct ResNetBatch {
  std::int64_t batch = 1;
  std::int64_t size = 224;

  Instance operator()(const Context& context, DType dtype,
                      std::optional<std::int64_t> layers) const {
    models::ResNetConfig config{.dtype = dtype};
    for (std::int64_t& depth : config.depths) depth = layers.value_or(depth);
    const RandomTensors random(context, DType::f16);
    const auto weights = [&](const std::string& name, const TensorDesc& desc) {
      if (name.ends_with("running_var")) return random.normal(name, desc, 1, 0.02F);
      if (desc.rank() != 4) return random.weights()(name, desc);
      // Keeps the activations near unit size.
      const std::int64_t depth = desc.numel() / desc.shape[0];
      return random.normal(name, desc, 0, 1 / std::sqrt(static_cast<float>(depth)));
    };
    const TensorDesc images(dtype, {batch, 3, size, size}, {3 * size * size, 1, 3 * size, 3});
    return {OpsRunner(context, models::ResNet(context, config, weights).graph()),
            {random.normal("pixel_values", images, 0, 1)},
            {}};
  }
};

}  // namespace

std::vector<Workload> all_workloads() {
  return {
      {"llama1b-decode-b1", DType::bf16, LlamaStep{llama_1b(), 1, 1, 512}},
      {"llama8b-decode-b1", DType::bf16, LlamaStep{llama_8b(), 1, 1, 512}},
      {"llama1b-decode-b32", DType::bf16, LlamaStep{llama_1b(), 32, 1, 1024}},
      {"llama1b-prefill-2048", DType::bf16, LlamaStep{llama_1b(), 1, 2048, 2048}},
      {"bert-b1", DType::f16, BertBatch{1, 128}},
      {"bert-b32", DType::f16, BertBatch{32, 128}},
      {"resnet50-b1", DType::f16, ResNetBatch{1}},
      {"resnet50-b64", DType::f16, ResNetBatch{64}},
  };
}

std::optional<Workload> nearby_workload(std::string name) {
  Workload workload{name, DType::bf16, {}};
  Quantization format = Quantization::none;
  for (const Quantization known : {Quantization::fp8, Quantization::int8, Quantization::int4}) {
    if (!name.ends_with(text("-{}", to_string(known)))) continue;
    name.erase(name.rfind('-'));
    format = known;
    workload.reference = workload.dtype;
    workload.has_fp8_inputs = known == Quantization::fp8;
  }
  // The name with each number that ends a part after the first taken out.
  std::string form = name.substr(0, name.find('-'));
  std::vector<std::int64_t> numbers;
  for (std::size_t at = form.size(); at < name.size();) {
    std::int64_t number = 0;
    const auto [end, problem] = std::from_chars(&name[at], name.data() + name.size(), number);
    const bool is_number = name[at] != '-' && problem == std::errc() && number > 0;
    form += is_number ? '#' : name[at];
    if (is_number) numbers.push_back(number);
    at = is_number ? end - name.data() : at + 1;
  }
  const auto number = [&](std::size_t i, std::int64_t usual) {
    return i < numbers.size() ? numbers[i] : usual;
  };
  for (auto [family, shape] : {std::pair<std::string, models::LlamaConfig>{"llama1b", llama_1b()},
                               {"llama8b", llama_8b()},
                               {"qwen2", qwen2_1500m()}}) {
    shape.quantization = format;
    if (form == family + "-decode-b#" || form == family + "-decode-b#-c#")
      workload.build = LlamaStep{shape, numbers[0], 1, number(1, 512)};
    if (form == family + "-prefill-#") workload.build = LlamaStep{shape, 1, numbers[0], numbers[0]};
  }
  if (format == Quantization::none && (form == "bert-b#" || form == "bert-b#-t#")) {
    workload = {name, DType::f16, BertBatch{numbers[0], number(1, 128)}};
  }
  if (format == Quantization::none && (form == "resnet50-b#" || form == "resnet50-b#-p#")) {
    workload = {name, DType::f16, ResNetBatch{numbers[0], number(1, 224)}};
  }
  return workload.build ? std::optional(workload) : std::nullopt;
}

}  // namespace runner::workloads
