#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "models/logit_edits.h"
#include "models/packed_tensors.h"
#include "runner/engine.h"
#include "runner/ops_runner.h"

namespace runner::models {

/// How the id of one row of logits is chosen.
struct Draw {
  Sampling sampling{};
  std::int64_t position = 0;
  std::map<std::int64_t, LogitEdit> edits{};
  std::vector<std::uint32_t> allowed{};  ///< A bit for each id. Empty allows all.
  std::optional<std::int64_t> logprobs{};
};

/// The next draw of a sequence under its rules.
Draw draw_of(const RuledSequence& sequence, const Sampling& sampling, std::int64_t max_new_tokens);
/// Words of a bit for each id.
std::size_t mask_words(std::int64_t vocabulary);
/// Throws for a setting that is out of range.
void check_sampling(const Sampling& sampling);

/// Chooses ids on the device. The host lists the few logits that change, so none is downloaded.
class Sampler {
 public:
  Sampler(const Context& context, DType dtype, std::int64_t max_batch, std::int64_t vocabulary);

  /// Rows beyond `draws` are padding. The draws before these must have been collected.
  void enqueue(const Tensor& logits, const std::vector<Draw>& draws, Stream stream);
  /// Waits for the draws, but not for what was enqueued behind them. A row gets nothing if its
  /// logits hold NaN or +inf, or allow no id.
  [[nodiscard]] std::vector<std::optional<Token>> collect();
  /// i64 [max_batch] on the device: the ids of the latest draws.
  [[nodiscard]] Tensor ids() const { return results_.view({DType::i64, {max_batch_}}); }

 private:
  const OpsRunner& runner_with(unsigned features);

  Context context_;
  DType dtype_;
  std::int64_t max_batch_;
  std::int64_t vocabulary_;
  std::shared_ptr<CUstream_st> transfers_;
  std::map<unsigned, OpsRunner> runners_;
  GrowingBuffer inputs_;
  GrowingBuffer workspace_;
  Tensor results_;
  // Of the latest draws.
  std::optional<Enqueued> enqueued_;
  PackedTensors outputs_{{}};
  std::vector<std::optional<std::int64_t>> logprobs_;
};

}  // namespace runner::models
