#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runner/context.h"
#include "runner/export.h"
#include "runner/graph.h"
#include "runner/logit_rules.h"

namespace runner {

/// What an `Engine` serves. `models::Llama` and `models::Exported` each give one.
/// docs/guides/serving.md lists the graphs' ports.
struct StepModel {
  Context context;
  /// Packed tokens in, the logits of each sequence's last token out. Its states are pools of pages.
  Graph step;
  /// Of an encoder-decoder. It writes the keys and values of one input into the step's pools.
  std::optional<Graph> encoder{};
  std::vector<std::int64_t> end_ids{};
  /// What an encoder-decoder starts with. It is put before a prompt that lacks it.
  std::optional<std::int64_t> start_id{};
  /// The most tokens that a sequence may have.
  std::optional<std::int64_t> max_length{};
  /// A longer sequence has other keys for all of its tokens, as under LongRoPE.
  std::optional<std::int64_t> short_length{};
  LogitRules logit_rules{};

  /// How many tokens of the caches this input of the encoder takes. Its batch axis may be left out.
  /// Throws if the encoder cannot take it.
  [[nodiscard]] RUNNER_API std::int64_t encoded_length(const Tensor& input) const;
};

/// Gives the attention of a causal model paged caches. The graph takes `input_ids` [batch, tokens]
/// and gives logits [batch, tokens, vocabulary]. A second input is that of an encoder.
/// It throws, naming the node, if anything but causal attention lets one token see another.
/// Values may depend on the number of tokens only if they change at `short_length` alone.
/// A requirement `max(tokens-N,0) == 0` gives the `max_length`.
RUNNER_API StepModel with_paged_caches(const Context& context, const Graph& graph,
                                       std::optional<std::int64_t> short_length = {});

/// The same model with caches of f8e4m3, which take half the memory of f16 or bf16. Keys and values
/// are rounded without a scale, and saturate at 448.
RUNNER_API StepModel with_fp8_caches(StepModel model);

}  // namespace runner
