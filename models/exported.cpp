#include "runner/models/exported.h"

#include <set>
#include <system_error>

#include "models/config_reader.h"
#include "models/generation_config.h"
#include "models/quantized/quantized_checkpoint.h"
#include "models/weights.h"

namespace runner::models {
namespace {

namespace fs = std::filesystem;

template <class Work>
auto with_description(const fs::path& folder, const Work& work) {
  return with_json_file(folder / "step_model.json", [&](const JsonField& json) {
    const ConfigReader description(json);
    if (description.integer("format") != 1)
      description.at("format").refuse(Code::format, "only format 1 is known to this version");
    return work(description);
  });
}

Shape integers(const JsonField& list, std::string_view what) {
  Shape all;
  for (const JsonField& item : list.array(what)) all.push_back(item.integer(what));
  return all;
}

Checkpoint open_checkpoint(const fs::path& folder) {
  return {folder, [](const std::string&) { return std::vector<std::string>(); }};
}

std::string tensor_of(const JsonField& piece) {
  return piece.is_string() ? piece.string("") : ConfigReader(piece).at("tensor").string("tensor");
}

/// The weight as a quantised one, if its pieces are whole rows of such.
std::optional<QuantizedWeight> quantized(QuantizedCheckpoint& checkpoint, const JsonField& list,
                                         const std::string& name, const Shape& shape, DType dtype) {
  if (shape.size() != 2 && shape.size() != 3) return std::nullopt;
  const std::int64_t columns = shape.back();
  std::vector<QuantizedCheckpoint::Rows> parts;
  std::int64_t count = 0;
  for (const JsonField& json : list.array(name)) {
    const std::optional<StoredWeight> stored = checkpoint.stored(tensor_of(json));
    if (!stored || stored->columns() != columns) return std::nullopt;
    Share rows{0, stored->rows()};
    if (!json.is_string()) {
      const ConfigReader view(json);
      const TensorDesc desc(dtype, integers(view.at("shape"), "shape"));
      const std::int64_t offset = view.integer("offset");
      if (integers(view.at("strides"), "strides") != desc.strides || offset < 0 ||
          offset % columns != 0 || desc.numel() % columns != 0) {
        return std::nullopt;
      }
      rows = {offset / columns, desc.numel() / columns};
    }
    parts.push_back({stored->name, rows});
    count += rows.count * columns;
  }
  if (parts.empty() || count != TensorDesc(dtype, shape).numel()) return std::nullopt;
  return checkpoint.joined(parts, {0, columns}, shape, dtype);
}

/// A tensor of the checkpoint by its name, or a view of one.
Tensor piece_of(const Tensor& whole, const JsonField& json) {
  if (json.is_string()) return whole;
  const ConfigReader view(json);
  TensorDesc desc(whole.dtype(), integers(view.at("shape"), "shape"));
  desc.strides = integers(view.at("strides"), "strides");
  desc.alignment = size_of(desc.dtype);
  const std::int64_t offset = view.integer("offset");
  if (offset < 0 || offset > whole.numel()) json.refuse(Code::format, "it lies outside its tensor");
  return whole.view(desc, offset * size_of(desc.dtype));
}

/// The pieces' elements, one piece after another. A weight that is one piece stays in its file, so
/// that the device gets only what the runner makes of it. Others are joined on `device`.
Tensor assembled(const Context& device, QuantizedCheckpoint& checkpoint, const JsonField& list,
                 const std::string& name, const TensorDesc& desc) {
  std::vector<Tensor> pieces;
  TensorMap wholes;
  std::int64_t count = 0;
  for (const JsonField& json : list.array(name)) {
    const std::string tensor = tensor_of(json);
    if (!wholes.contains(tensor)) wholes[tensor] = checkpoint.plain(tensor, desc.dtype);
    count += pieces.emplace_back(piece_of(wholes[tensor], json)).numel();
    const DType found = pieces.back().dtype();
    if (is_floating(found) != is_floating(desc.dtype) || found == DType::f8e4m3)
      json.refuse(Code::dtype, "the checkpoint has {} for '{}', {}", pieces.back().desc(), name,
                  desc);
  }
  const bool is_in_place = pieces.size() == 1 && pieces[0].shape() == desc.shape;
  const bool is_one_tensor = pieces.size() == 1 && list.array(name)[0].is_string();
  if (count != desc.numel() || (is_one_tensor && !is_in_place)) {
    list.refuse(Code::shape, "the checkpoint's tensors do not make up '{}', {}; export it again",
                name, desc);
  }
  if (is_in_place) return converted(pieces[0], desc.dtype, name);
  for (Tensor& piece : pieces) piece = converted(piece, desc.dtype, name);
  return joined(device, pieces, desc);
}

Graph load(const Context& context, const fs::path& folder, std::optional<DType> dtype,
           const WeightSource& weights) {
  const JsonField sources =
      with_description(folder, [](const ConfigReader& own) { return own.at("weights"); });
  const SafetensorsFile computed(folder / "weights.safetensors");
  std::optional<QuantizedCheckpoint> checkpoint;
  bool is_quantized = false;
  if (!weights) {
    const fs::path own = Exported::checkpoint_of(folder);
    const std::optional<QuantizationConfig> format = read_quantization_config(own);
    is_quantized = format.has_value();
    checkpoint.emplace(context, open_checkpoint(own), format);
  }
  const Context host({.device = Device::cpu()});
  std::map<std::string, QuantizedWeight> kept;
  const auto source = [&](const std::string& name, const TensorDesc& desc) {
    if (computed.contains(name)) return joined(host, {computed.at(name)}, computed.at(name).desc());
    if (!checkpoint) return weights(name, desc);
    const DType target = dtype.value_or(desc.dtype);
    return in_file(folder / "step_model.json", [&] {
      const JsonField list = sources.at(name, "weights");
      if (const auto weight = quantized(*checkpoint, list, name, desc.shape, target)) {
        kept.emplace(name, *weight);
        const TensorDesc repeated(desc.dtype, desc.shape,
                                  std::vector<std::int64_t>(desc.rank(), 0));
        return host.zeros(desc.dtype, {1}).view(repeated);
      }
      // What is converted afterwards would be on the device twice.
      return assembled(target == desc.dtype ? context : host, *checkpoint, list, name, desc);
    });
  };
  if (!is_quantized) return load_graph(context, folder / "graph.json", source, dtype);
  const Graph graph = load_graph(context, folder / "graph.json", source);
  return with_quantized_weights(context, graph, kept, dtype);
}

}  // namespace

std::vector<CheckpointTensor> checkpoint_tensors(const fs::path& folder) {
  const std::optional<QuantizationConfig> format = read_quantization_config(folder);
  const Checkpoint checkpoint = open_checkpoint(folder);
  std::vector<CheckpointTensor> all;
  std::set<std::string> parts;
  for (const std::string& tensor : checkpoint.names()) {
    const std::string name = StoredWeight::weight_of(tensor);
    const auto stored = format ? StoredWeight::find(checkpoint, *format, name) : std::nullopt;
    if (!stored) continue;
    all.push_back(
        {name, DType::bf16, stored->shape, stored->packing == StoredWeight::Packing::mxfp4});
    for (std::string& part : StoredWeight::parts_of(name)) parts.insert(std::move(part));
  }
  for (const std::string& name : checkpoint.names()) {
    if (parts.contains(name)) continue;
    const Tensor tensor = checkpoint(name, {});
    if (tensor.dtype() == DType::f8e4m3)
      fail(Code::format, "{}: '{}' is fp8, but has no scales", folder, name);
    if (format && name.ends_with(".scales"))
      fail(Code::unsupported, "{}: '{}' scales an activation, which is not supported", folder,
           name);
    all.push_back({name, tensor.dtype(), tensor.shape()});
  }
  return all;
}

fs::path Exported::checkpoint_of(const fs::path& folder) {
  return with_description(folder, [&](const ConfigReader& description) {
    const fs::path path = folder / description.at("checkpoint").string("checkpoint");
    if (std::error_code error; !fs::is_directory(path, error)) {
      description.at("checkpoint")
          .refuse(Code::io, "the checkpoint {} is not there; if it has moved, correct this entry",
                  path);
    }
    return path;
  });
}

Exported::Exported(Context context, const fs::path& folder, std::optional<DType> dtype,
                   Quantization quantization, const WeightSource& weights)
    : context_(std::move(context)),
      folder_(fs::absolute(folder)),
      graph_(quantize_linears(context_, load(context_, folder, dtype, weights), quantization)) {}

StepModel Exported::step_model() const {
  const auto short_length = with_description(folder_, [](const ConfigReader& own) {
    return own.find("short_length") ? std::optional(own.integer("short_length")) : std::nullopt;
  });
  StepModel model = with_paged_caches(context_, graph_, short_length);
  GenerationConfig config = read_generation_config(checkpoint_of(folder_));
  model.end_ids = std::move(config.eos_token_ids);
  model.logit_rules = std::move(config.logit_rules);
  if (model.encoder) model.start_id = config.decoder_start_token_id;
  return model;
}

}  // namespace runner::models
