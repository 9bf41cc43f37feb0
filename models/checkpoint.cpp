#include "models/checkpoint.h"

#include <map>
#include <system_error>
#include <utility>

#include "models/config_reader.h"

namespace runner::models {
namespace {

namespace fs = std::filesystem;

/// The file that holds each tensor.
using Holders = std::map<std::string, SafetensorsFile, std::less<>>;

bool is_present(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

Holders open_shards(const fs::path& folder, const JsonField& index) {
  Holders holders;
  std::map<std::string, SafetensorsFile> shards;
  for (const auto& [name, value] : index.at("weight_map", "the index").object("weight_map")) {
    const std::string file = value.string("a shard's name");
    if (fs::path(file).has_parent_path()) {
      value.refuse(Code::format, "the shard '{}' is not a file of this folder", file);
    }
    holders.emplace(name, shards.try_emplace(file, folder / file).first->second);
  }
  return holders;
}

Holders open_files(const fs::path& folder) {
  if (const fs::path single = folder / "model.safetensors"; is_present(single)) {
    const SafetensorsFile file(single);
    Holders holders;
    for (const std::string& name : file.names()) holders.emplace(name, file);
    return holders;
  }
  const fs::path index = folder / "model.safetensors.index.json";
  if (!is_present(index)) {
    const bool pickled = is_present(folder / "pytorch_model.bin") ||
                         is_present(folder / "pytorch_model.bin.index.json");
    fail(Code::io, "{}: there is no model.safetensors or model.safetensors.index.json{}", folder,
         pickled ? "; pytorch_model.bin is not read, so save the model again as safetensors" : "");
  }
  return with_json_file(index, [&](const JsonField& json) { return open_shards(folder, json); });
}

}  // namespace

Checkpoint::Checkpoint(fs::path folder, Aliases aliases)
    : folder_(std::move(folder)), aliases_(std::move(aliases)), holders_(open_files(folder_)) {}

std::optional<Tensor> Checkpoint::find(const std::string& name) const {
  if (holders_.contains(name)) return holders_.at(name).at(name);
  for (const std::string& alias : aliases_(name)) {
    if (holders_.contains(alias)) return holders_.at(alias).at(alias);
  }
  return std::nullopt;
}

std::vector<std::string> Checkpoint::names() const {
  std::vector<std::string> all;
  all.reserve(holders_.size());
  for (const auto& entry : holders_) all.push_back(entry.first);
  return all;
}

Tensor Checkpoint::operator()(const std::string& name, const TensorDesc& /*desc*/) const {
  if (std::optional<Tensor> tensor = find(name)) return std::move(*tensor);
  fail(Code::format, "{}: the checkpoint lacks the tensor '{}', which its config calls for",
       folder_, name);
}

}  // namespace runner::models
