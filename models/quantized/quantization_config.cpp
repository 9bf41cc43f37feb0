#include "models/quantized/quantization_config.h"

#include "models/config_reader.h"

namespace runner::models {
namespace {

using Packing = QuantizationConfig::Packing;

void require_bits(const ConfigReader& options, std::string_view key, bool may_be_eight) {
  const std::int64_t bits = options.integer(key);
  if (bits == 4 || (bits == 8 && may_be_eight)) return;
  options.at(key).refuse(Code::unsupported, "{}: {} is not supported, only 4{}", key, bits,
                         may_be_eight ? " and 8" : "");
}

void read_block(const ConfigReader& options, std::string_view key, QuantizationConfig& config) {
  const auto block = options.find(key);
  if (!block) return;
  const std::vector<JsonField> sizes = block->array(key);
  if (sizes.size() != 2) block->refuse(Code::format, "{} must have two sizes", key);
  config.group_rows = sizes[0].integer(key);
  config.group_columns = sizes[1].integer(key);
}

QuantizationConfig of_groups(const ConfigReader& options, Packing packing, bool is_offset) {
  require_bits(options, "bits", packing == Packing::gptq);
  for (const char* key : {"adapter", "rotation", "rotation_config", "hadamard_config"})
    options.require(key, "null");
  return {.packing = packing,
          .group_columns = options.integer("group_size", 0),
          .zero_point_offset = is_offset ? 1 : 0,
          .has_column_groups = options.find("desc_act") && options.boolean("desc_act", false) &&
                               options.integer("group_size", 0) > 0};
}

QuantizationConfig read_gptq(const ConfigReader& options) {
  options.require("is_marlin_format", "false");
  const char* key = options.find("checkpoint_format") ? "checkpoint_format" : "format";
  const bool is_first = !options.find(key) || options.choice(key, {"gptq", "gptq_v2"}) == "gptq";
  return of_groups(options, Packing::gptq, is_first);
}

QuantizationConfig read_awq(const ConfigReader& options) {
  if (options.find("version")) static_cast<void>(options.choice("version", {"gemm", "GEMM"}));
  if (options.word("backend", "") == "llm-awq") options.require("backend", R"("autoawq")");
  return of_groups(options, Packing::awq, false);
}

QuantizationConfig read_auto_round(const ConfigReader& options) {
  static_cast<void>(options.choice("data_type", {"int"}));
  // Early releases name the packing by their backend.
  if (!options.has("packing_format"))
    fail(Code::unsupported, "auto-round without a packing_format is not supported");
  const std::string packing = options.choice(
      "packing_format",
      {"auto_round:auto_gptq", "auto_round:auto_awq", "auto_round:gptqmodel", "auto_round"});
  return of_groups(options, packing.ends_with("awq") ? Packing::awq : Packing::gptq,
                   packing.ends_with("auto_gptq"));
}

QuantizationConfig read_compressed_tensors(const ConfigReader& options) {
  const auto check_format = [](const ConfigReader& own) {
    static_cast<void>(own.choice("format", {"pack-quantized", "int-quantized", "float-quantized",
                                            "naive-quantized", "mixed-precision"}));
  };
  check_format(options);
  options.require("transform_config", "{}");
  options.require("moe_sparsity_config", "{}");
  if (const auto sparsity = options.find("sparsity_config"))
    static_cast<void>(ConfigReader(*sparsity).choice("format", {"dense"}));
  QuantizationConfig config{.has_zero_points = true, .has_column_groups = true};
  for (const auto& [name, json] : options.at("config_groups").object("config_groups")) {
    const ConfigReader group(json);
    if (group.find("format")) check_format(group);
    if (!group.find("weights")) continue;
    const ConfigReader weights(group.at("weights"));
    require_bits(weights, "num_bits", true);
    if (weights.choice("type", {"int", "float"}) == "float") weights.require("num_bits", "8");
    static_cast<void>(weights.choice("strategy", {"tensor", "channel", "group", "block"}));
    if (weights.find("group_size")) config.group_columns = weights.integer("group_size");
    read_block(weights, "block_structure", config);
    config.has_zero_points &= !weights.boolean("symmetric", true);
    config.has_column_groups &=
        weights.find("actorder") && weights.at("actorder").dump() == R"("group")";
    if (const auto inputs = group.find("input_activations"))
      config.has_fp8_inputs |= ConfigReader(*inputs).word("type", "int") == "float";
  }
  return config;
}

QuantizationConfig read_method(const ConfigReader& options) {
  if (!options.has("quant_method"))
    fail(Code::unsupported, "quantization_config has no quant_method");
  const std::string method = options.choice(
      "quant_method",
      {"awq", "gptq", "auto-round", "compressed-tensors", "fp8", "fbgemm_fp8", "mxfp4"});
  if (method == "awq") return read_awq(options);
  if (method == "gptq") return read_gptq(options);
  if (method == "auto-round") return read_auto_round(options);
  if (method == "compressed-tensors") return read_compressed_tensors(options);
  if (method == "mxfp4") return {.packing = Packing::mxfp4};
  options.require("fmt", R"("e4m3")");
  QuantizationConfig config{.has_fp8_inputs = true};
  read_block(options, "weight_block_size", config);
  return config;
}

}  // namespace

std::optional<QuantizationConfig> read_quantization_config(const std::filesystem::path& folder) {
  return with_json_file(folder / "config.json", [](const JsonField& json) {
    std::optional<JsonField> found = ConfigReader(json).find("quantization_config");
    if (const auto text_model = ConfigReader(json).find("text_config"); text_model && !found)
      found = ConfigReader(*text_model).find("quantization_config");
    return found ? std::optional(read_method(ConfigReader(*found))) : std::nullopt;
  });
}

}  // namespace runner::models
