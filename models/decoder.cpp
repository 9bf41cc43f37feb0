#include "runner/models/decoder.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "models/sampler.h"
#include "models/step_inputs.h"
#include "runner/ops_runner.h"
#include "src/base/format.h"

namespace runner::models {

struct Decoder::State {
  /// A plan for steps of one width, and what is bound to it.
  struct Step {
    std::int64_t tokens = 0;
    StepInputs inputs;
    Plan plan;
    Bindings bindings;
  };

  State(Llama llama, std::int64_t batch, std::int64_t capacity)
      : model(std::move(llama)),
        slots(capacity),
        lengths(static_cast<std::size_t>(batch)),
        runner(model.context(), model.step_graph({.sample = true})),
        stream(model.context().create_stream()),
        host_ids(Tensor::host(DType::i64, {batch})),
        sampling(model.context(), batch) {
    const Context& context = model.context();
    const Plan plan = plan_for(1);
    // Zeros, so that no kernel meets NaN in the slots that it reads and then masks.
    for (const NamedDesc& cache : plan.states()) {
      caches.push_back(context.zeros(cache.dtype, cache.shape));
    }
    logits = context.zeros(model.config().dtype, {batch, model.config().vocab_size});
    next_ids = context.empty(DType::i64, {batch});
    context.synchronize();
    decode = make_step(1, {});
    decode_execution = decode->plan.bind(decode->bindings);
  }

  [[nodiscard]] Plan plan_for(std::int64_t tokens) const {
    return runner.setup_for({{"batch", lengths.size()}, {"tokens", tokens}, {"slots", slots}});
  }

  [[nodiscard]] Step make_step(std::int64_t tokens, Tensor workspace) const {
    const Plan plan = plan_for(tokens);
    if (workspace.data() == nullptr || workspace.bytes() < plan.workspace_bytes()) {
      workspace = model.context().allocate(plan.workspace_bytes());
    }
    const StepInputs inputs(model.context(), plan.inputs());
    TensorList tensors = inputs.tensors();
    sampling.append_to(tensors);
    return {tokens, inputs, plan, {tensors, caches, {logits, next_ids}, workspace}};
  }

  /// Returns the longest list's length.
  [[nodiscard]] std::int64_t check(const std::vector<TokenIds>& tokens) const {
    if (tokens.size() != lengths.size()) {
      fail(Code::argument, "a step takes a list of tokens for each of {} sequences, not {} lists",
           lengths.size(), tokens.size());
    }
    const std::int64_t vocabulary = model.config().vocab_size;
    std::int64_t width = 0;
    for (std::size_t b = 0; b < tokens.size(); ++b) {
      for (const std::int64_t id : tokens[b]) {
        if (id >= 0 && id < vocabulary) continue;
        fail(Code::data, "sequence {}: token id {} is outside the vocabulary, [0, {})", b, id,
             vocabulary);
      }
      if (lengths[b] + std::ssize(tokens[b]) > slots) {
        fail(Code::data,
             "sequence {}: the KV cache is full: it holds {} of {} tokens and gets {} more", b,
             lengths[b], slots, tokens[b].size());
      }
      width = std::max<std::int64_t>(width, std::ssize(tokens[b]));
    }
    return width;
  }

  /// Leaves the next ids in `host_ids`.
  void run(const std::vector<TokenIds>& tokens, std::int64_t width) {
    const auto finish = [&](const auto& work) {
      // Unlike the copy, a check does not wait for ever for a rank that is gone.
      if (model.context().options().communicator) work.check();
      copy(host_ids, next_ids, stream.get());
      work.check();
    };
    sampling.upload(stream.get());
    if (width == 1) {
      decode->inputs.upload(tokens, lengths, stream.get());
      decode_execution->launch(stream.get());
      return finish(*decode_execution);
    }
    if (!prefill || prefill->tokens != width) {
      prefill = make_step(width, (prefill ? prefill : decode)->bindings.workspace.memory);
    }
    prefill->inputs.upload(tokens, lengths, stream.get());
    // A prompt's width seldom recurs, so it is not worth a capture up front.
    finish(runner.execute(prefill->plan, prefill->bindings, stream.get()));
  }

  /// Names the sequence behind a fault of the sampling kernel, which knows only rows.
  void refuse_bad_logits(const std::vector<TokenIds>& tokens) const {
    const std::vector<float> values = logits.to_vector<float>();
    const auto vocabulary = static_cast<std::size_t>(model.config().vocab_size);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::size_t b = i / vocabulary;
      if (tokens[b].empty() || values[i] < HUGE_VALF) continue;
      fail(Code::data,
           "sequence {}: the logits after {} tokens hold {}, so there is no next token{}; "
           "OPSRUNNER_OVERFLOW=stop names the node where it arose",
           b, lengths[b] + std::ssize(tokens[b]), std::isnan(values[i]) ? "NaN" : "+inf",
           logits.dtype() == DType::f16 ? " (bf16 and f32 have more range than f16)" : "");
    }
  }

  Llama model;
  std::int64_t slots;
  std::vector<std::int64_t> lengths;
  OpsRunner runner;
  std::shared_ptr<CUstream_st> stream;
  Tensor host_ids;
  SamplingInputs sampling;
  TensorList caches;
  Tensor logits;
  Tensor next_ids;
  std::optional<Step> decode;
  std::optional<Execution> decode_execution;
  std::optional<Step> prefill;
};

Decoder::Decoder(const Llama& model, std::int64_t batch, std::int64_t slots) {
  if (batch < 1 || slots < 1) {
    fail(Code::argument, "a decoder needs at least 1 sequence and 1 slot, not {} and {}", batch,
         slots);
  }
  // Lengths and row numbers travel as i32.
  constexpr std::int64_t max_slots = std::numeric_limits<std::int32_t>::max();
  if (slots > max_slots / batch) {
    fail(Code::limit, "{} sequences of {} slots exceed the limit of {} slots in all", batch, slots,
         max_slots);
  }
  state_ = std::make_unique<State>(model, batch, slots);
}

Decoder::~Decoder() = default;
Decoder::Decoder(Decoder&& other) noexcept = default;
Decoder& Decoder::operator=(Decoder&& other) noexcept = default;

TokenIds Decoder::step(const std::vector<TokenIds>& tokens) {
  State& state = *state_;
  const std::int64_t width = state.check(tokens);
  TokenIds next(tokens.size(), -1);
  if (width == 0) return next;

  try {
    state.run(tokens, width);
  } catch (const Error& error) {
    if (error.code() == Code::data) state.refuse_bad_logits(tokens);
    throw;
  }
  for (std::size_t b = 0; b < tokens.size(); ++b) {
    if (!tokens[b].empty()) next[b] = static_cast<const std::int64_t*>(state.host_ids.data())[b];
    state.lengths[b] += std::ssize(tokens[b]);
  }
  return next;
}

void Decoder::set_sampling(std::size_t sequence, const Sampling& sampling) {
  if (sequence >= state_->lengths.size()) {
    fail(Code::argument, "the decoder has {} sequences, and no sequence {}", state_->lengths.size(),
         sequence);
  }
  check_sampling(sampling);
  state_->sampling.set(sequence, sampling);
}

Tensor Decoder::logits() const { return state_->logits; }
void Decoder::reset() { std::ranges::fill(state_->lengths, 0); }
const Llama& Decoder::model() const { return state_->model; }
const std::vector<std::int64_t>& Decoder::lengths() const { return state_->lengths; }

}  // namespace runner::models
