#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "models/logit_edits.h"
#include "models/step_inputs.h"
#include "runner/ops_runner.h"

namespace runner::models {

/// Chooses each step's ids under the model's logit rules. The host lists the few logits that
/// change, and a small graph edits them on the device and samples, so no logits are downloaded.
class RuledChoice {
 public:
  RuledChoice(const Decoder& decoder, const std::vector<TokenIds>& prompts,
              const GenerateOptions& options);

  /// Replaces the ids that the decoder's latest step gave. Those of idle sequences, -1, stay.
  void choose_again(TokenIds& next);

 private:
  /// The edits of all sequences, with places in the flattened logits.
  struct Edits {
    std::vector<std::int64_t> places;
    std::vector<float> biases;
    std::vector<float> penalties;
  };

  void bind(std::int64_t room);
  [[nodiscard]] TokenIds sample(Edits edits);

  Tensor logits_;
  std::int64_t max_new_tokens_;
  std::vector<RuledSequence> sequences_;
  OpsRunner runner_;
  std::shared_ptr<CUstream_st> stream_;
  SamplingInputs sampling_;
  std::int64_t room_ = 0;  ///< How many edits the bindings hold.
  Bindings bindings_;
  std::optional<Execution> execution_;
};

}  // namespace runner::models
