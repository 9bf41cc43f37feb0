#pragma once

#include <array>
#include <memory>
#include <optional>

#include "models/engine/sequence.h"
#include "models/packed_tensors.h"

namespace runner::engine {

/// Runs a step model's graphs over its caches. Sizes are rounded up, so that a few plans and CUDA
/// graphs serve all steps.
class Stepper {
 public:
  /// A step on the stream.
  struct Forward {
    Enqueued work;
    Tensor logits;  ///< A row for each of the step's, and then padding. The next step reuses it.
  };

  Stepper(const StepModel& model, const EngineOptions& options, std::int64_t pages);

  [[nodiscard]] Stream stream() const { return stream_.get(); }
  /// Of one row.
  [[nodiscard]] const TensorDesc& logits() const { return logits_row_; }

  /// Waits, so that a fault is this sequence's alone.
  void encode(const Sequence& sequence);
  /// `drawn` has the ids of the step before, on the device. At most one other may be in flight.
  Forward forward(const Step& step, const Tensor& drawn);

  // With several ranks, the first broadcasts each step's sizes and inputs.

  enum class Signal : std::uint8_t { step, idle, stop };
  void signal(Signal signal);
  /// Does what the first rank does next. False once that has stopped.
  bool follow();

 private:
  struct Sizes {
    std::int64_t batch = 1;
    std::int64_t tokens = 1;
    std::int64_t max_pages = 1;
    std::int64_t encoder_pages = 1;
  };

  [[nodiscard]] Sizes sizes_of(const Step& step) const;
  [[nodiscard]] Plan plan_for(const Sizes& sizes) const;
  Enqueued execute(const OpsRunner& runner, const Plan& plan, Bindings bindings);
  Forward launch(const Plan& plan, const TensorList& inputs);
  /// Waits, and gives the first rank's bytes.
  Tensor broadcast(const Tensor& bytes);
  std::pair<Signal, Sizes> exchange(Signal signal, const Sizes& sizes);

  Context context_;
  EngineOptions options_;
  std::int64_t pages_;
  OpsRunner step_;
  OpsRunner feed_;
  std::optional<OpsRunner> encoder_;
  std::optional<OpsRunner> broadcast_;
  std::shared_ptr<CUstream_st> stream_;
  std::shared_ptr<CUstream_st> uploads_;
  TensorList pools_;
  TensorDesc logits_row_;
  Tensor logits_;
  /// Uploads take turns at these, while the step before reads `inputs_`.
  std::array<models::GrowingBuffer, 2> staging_;
  std::size_t turn_ = 0;
  models::GrowingBuffer inputs_;
  models::GrowingBuffer received_;
  models::GrowingBuffer workspace_;
};

}  // namespace runner::engine
