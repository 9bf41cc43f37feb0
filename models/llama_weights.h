#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "models/weights.h"
#include "runner/models/llama.h"

namespace runner::models {

struct LlamaLayer {
  Module attention_norm;
  Module qkv;
  Module attention_out;
  Module mlp_norm;
  Module gate_up;
  Module down;
  Shard shard;
};

struct LlamaWeights {
  Module embedding;
  std::vector<LlamaLayer> layers;
  Module final_norm;
  std::optional<Module> head;  ///< None if the embedding serves.
};

/// Unties the config's embeddings if the checkpoint holds a head that differs, as transformers
/// does.
Checkpoint open_llama_checkpoint(const std::filesystem::path& folder, LlamaConfig& config);
/// The config with this rank's numbers of heads and of inner channels.
LlamaConfig share_of(LlamaConfig config, const Shard& shard);
/// This rank's part of them. Linear layers that are quantised in `quantized` stay so. It may be
/// null.
LlamaWeights load_weights(const Context& context, const LlamaConfig& config,
                          const WeightSource& source, QuantizedCheckpoint* quantized);

}  // namespace runner::models
