#pragma once

#include "models/synthetic.h"
#include "runner/models/llama.h"

namespace runner::test {

/// A tiny Llama with biases whose heads suit 1, 2, 3 or 6 ranks, and whose other sizes suit none.
inline void write_divisible_llama(const TempDir& folder, bool tied = false) {
  write_config(folder, "llama2",
               text(R"({{"num_attention_heads": 12, "num_key_value_heads": 6, "head_dim": 8,
                        "hidden_size": 44, "intermediate_size": 77, "vocab_size": 37,
                        "tie_word_embeddings": {}}})",
                    tied));
  save_safetensors(folder / "model.safetensors",
                   synthetic_checkpoint<models::Llama>(models::read_llama_config(folder.path())));
}

}  // namespace runner::test
