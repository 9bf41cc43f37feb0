#include "runner/models/exported.h"

#include <system_error>

#include "models/checkpoint.h"
#include "models/config_reader.h"
#include "models/generation_config.h"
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

/// A tensor of the checkpoint by its name, or a view of one.
Tensor piece_of(const Checkpoint& checkpoint, const JsonField& json) {
  if (json.is_string()) return checkpoint(json.string("a tensor's name"), {});
  const ConfigReader view(json);
  const Tensor whole = checkpoint(view.at("tensor").string("tensor"), {});
  TensorDesc desc(whole.dtype(), integers(view.at("shape"), "shape"));
  desc.strides = integers(view.at("strides"), "strides");
  desc.alignment = size_of(desc.dtype);
  const std::int64_t offset = view.integer("offset");
  if (offset < 0 || offset > whole.numel()) json.refuse(Code::format, "it lies outside its tensor");
  return whole.view(desc, offset * size_of(desc.dtype));
}

/// The pieces' elements, one piece after another. A weight that is one piece stays in its file, so
/// that the device gets only what the runner makes of it. Others are joined on `device`.
Tensor assembled(const Context& device, const Checkpoint& checkpoint, const JsonField& list,
                 const std::string& name, const TensorDesc& desc) {
  std::vector<Tensor> pieces;
  std::int64_t count = 0;
  for (const JsonField& json : list.array(name)) {
    count += pieces.emplace_back(piece_of(checkpoint, json)).numel();
    if (is_floating(pieces.back().dtype()) != is_floating(desc.dtype))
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
  std::optional<Checkpoint> checkpoint;
  if (!weights) {
    checkpoint.emplace(Exported::checkpoint_of(folder),
                       [](const std::string&) { return std::vector<std::string>(); });
  }
  const Context host({.device = Device::cpu()});
  const auto source = [&](const std::string& name, const TensorDesc& desc) {
    if (computed.contains(name)) return joined(host, {computed.at(name)}, computed.at(name).desc());
    if (!checkpoint) return weights(name, desc);
    // What is converted afterwards would be on the device twice.
    const Context& device = dtype.value_or(desc.dtype) == desc.dtype ? context : host;
    return in_file(folder / "step_model.json", [&] {
      return assembled(device, *checkpoint, sources.at(name, "weights"), name, desc);
    });
  };
  return load_graph(context, folder / "graph.json", source, dtype);
}

}  // namespace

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
