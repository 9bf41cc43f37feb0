#include "runner/models/family.h"

#include "models/config_reader.h"

namespace runner::models {

Family read_family(const std::filesystem::path& folder) {
  if (std::error_code error; std::filesystem::exists(folder / "step_model.json", error))
    return Family::exported;
  return with_json_file(folder / "config.json", [](const JsonField& json) {
    const ConfigReader config(json);
    const std::string type = config.at("model_type").string("model_type");
    if (type == "resnet") return Family::resnet;
    if (type == "bert") return Family::bert;
    if (type == "llama" || type == "mistral" || type == "qwen2") return Family::llama;
    config.at("model_type")
        .refuse(Code::unsupported,
                "model_type '{}' is not built in, as llama, mistral, qwen2, bert and resnet are; "
                "`opsrunner export` takes other models that generate text",
                type);
  });
}

}  // namespace runner::models
