#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "runner/io.h"
#include "src/base/json.h"
#include "support/support.h"

// Tiny models with weights that follow from their names, and what transformers made of them.
namespace runner::test {

/// The same values as synthetic_weight in scripts/record_transformers.py. bf16 holds them exactly.
inline Tensor synthetic_weight(const std::string& name, const TensorDesc& desc) {
  std::uint32_t state = 0;
  for (const unsigned char letter : name) state = state * 31 + letter;
  const bool scale = name.ends_with(".weight") || name.ends_with(".running_var");
  const float mean = desc.rank() == 1 && scale ? 1 : 0;
  std::vector<float> values(static_cast<std::size_t>(desc.numel()));
  for (float& value : values) {
    state = state * 1664525 + 1013904223;
    value = mean + (static_cast<float>(state >> 26U) - 32) / 128;
  }
  return Tensor::from(desc.shape, values);
}

/// A field of one model's entry in recorded.json.
inline JsonField recorded(const std::string& model, const std::string& field) {
  const JsonField all = parse_json(read_file(source_dir() / "tests/models/recorded.json"));
  return all.at(model, "recorded.json").at(field, model);
}

inline std::vector<std::int64_t> integers(const JsonField& list) {
  std::vector<std::int64_t> values;
  for (const JsonField& item : list.array("ids")) values.push_back(item.integer("an id"));
  return values;
}

inline Tensor recorded_values(const std::string& model) {
  const JsonField list = recorded(model, "values");
  std::vector<float> values;
  for (const JsonField& item : list.array("values")) {
    values.push_back(static_cast<float>(item.number("a value")));
  }
  return Tensor::from({std::ssize(values)}, values);
}

/// Writes the recorded config.json of a tiny model, with the keys of `changes` put in.
inline void write_config(const TempDir& folder, const std::string& model,
                         const std::string& changes = "{}") {
  std::map<std::string, std::string> members;
  for (const JsonField& object : {recorded(model, "config"), parse_json(changes)}) {
    for (const auto& [key, value] : object.object("a config")) {
      members[key] = text(R"("{}": {})", key, value.dump());
    }
  }
  std::string lines;
  for (const auto& member : members) lines.append(lines.empty() ? "" : ",\n").append(member.second);
  folder.write("config.json", "{" + lines + "}");
}

/// The tensors that a model of this config asks for.
template <class Model, class Config>
TensorMap synthetic_checkpoint(const Config& config) {
  TensorMap tensors;
  const Model model(Context({.device = Device::cpu()}), config,
                    [&](const std::string& name, const TensorDesc& desc) {
                      return tensors[name] = synthetic_weight(name, desc).cpu(DType::bf16);
                    });
  return tensors;
}

}  // namespace runner::test
