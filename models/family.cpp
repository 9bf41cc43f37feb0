#include "runner/models/family.h"

#include "models/config_reader.h"

namespace runner::models {

Family read_family(const std::filesystem::path& folder) {
  return with_json_file(folder / "config.json", [](const JsonField& json) {
    const ConfigReader config(json);
    static_cast<void>(config.at("model_type").string("model_type"));
    const std::string type =
        config.choice("model_type", {"llama", "mistral", "qwen2", "bert", "resnet"});
    if (type == "resnet") return Family::resnet;
    return type == "bert" ? Family::bert : Family::llama;
  });
}

}  // namespace runner::models
