#include "models/resnet_config.h"

#include <algorithm>

#include "models/config_reader.h"

namespace runner::models {
namespace {

void read_sizes(const ConfigReader& options, std::string_view key,
                std::vector<std::int64_t>& sizes) {
  if (!options.has(key)) return;
  sizes.clear();
  for (const JsonField& item : options.at(key).array(key)) sizes.push_back(item.integer(key));
}

ResNetConfig read_config(const JsonField& json) {
  const ConfigReader options(json);
  options.check_common_keys({"resnet"});

  ResNetConfig config;
  config.dtype = options.dtype();
  config.num_channels = options.integer("num_channels", config.num_channels);
  config.embedding_size = options.integer("embedding_size", config.embedding_size);
  read_sizes(options, "hidden_sizes", config.hidden_sizes);
  read_sizes(options, "depths", config.depths);
  config.layer_type = options.word("layer_type", config.layer_type);
  config.hidden_act = options.word("hidden_act", config.hidden_act);
  config.downsample_in_first_stage = options.boolean("downsample_in_first_stage", false);
  config.downsample_in_bottleneck = options.boolean("downsample_in_bottleneck", false);
  // transformers leaves both keys out for its default of two labels.
  const auto labels = options.find("id2label");
  config.num_labels =
      options.integer("num_labels", labels ? std::ssize(labels->object("id2label")) : 2);
  check_config(config);
  return config;
}

void check_word(std::string_view key, const std::string& word,
                std::initializer_list<std::string_view> supported) {
  if (std::ranges::find(supported, word) != supported.end()) return;
  fail(Code::unsupported, "{} '{}' is not supported; these are: {}", key, word, join(supported));
}

}  // namespace

ResNetConfig read_resnet_config(const std::filesystem::path& folder) {
  return with_json_file(folder / "config.json", read_config);
}

void check_config(const ResNetConfig& config) {
  check_dtype(config.dtype);
  check_size("num_channels", config.num_channels);
  check_size("embedding_size", config.embedding_size);
  check_size("num_labels", config.num_labels);
  check_word("layer_type", config.layer_type, {"bottleneck", "basic"});
  check_word("hidden_act", config.hidden_act, {"relu", "relu6", "silu", "swish", "gelu"});
  if (config.depths.empty() || config.depths.size() != config.hidden_sizes.size()) {
    fail(Code::shape, "depths has {} stages and hidden_sizes {}; both need the same, at least one",
         config.depths.size(), config.hidden_sizes.size());
  }
  for (const std::int64_t depth : config.depths) check_size("one of depths", depth);
  for (const std::int64_t size : config.hidden_sizes) check_size("one of hidden_sizes", size);
}

}  // namespace runner::models
