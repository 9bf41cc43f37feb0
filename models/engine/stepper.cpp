#include "models/engine/stepper.h"

#include <algorithm>

#include "models/engine/step_inputs.h"
#include "runner/communicator.h"
#include "runner/ops/collectives.h"
#include "src/base/buckets.h"
#include "src/base/format.h"

namespace runner::engine {
namespace {

using std::int64_t;

/// A narrower block table would save nothing.
constexpr int64_t least_pages = 4;

Graph broadcast_graph() {
  Graph graph("engine_broadcast");
  graph.output("received",
               graph.add(ops::Broadcast{}, {graph.input("sent", DType::u8, {"bytes"})}));
  return graph;
}

}  // namespace

Stepper::Stepper(const StepModel& model, const EngineOptions& options, int64_t pages)
    : context_(model.context),
      options_(options),
      pages_(pages),
      step_(context_, model.step),
      feed_(context_, feeding_graph()),
      stream_(context_.create_stream()),
      uploads_(context_.create_stream()) {
  check_inputs(model.step);
  if (model.encoder) encoder_.emplace(context_, *model.encoder);
  if (context_.options().communicator) broadcast_.emplace(context_, broadcast_graph());
  // The largest step, so that the workspace seldom has to grow, and a lack of memory shows now.
  const Plan plan = plan_for({options.max_batch, options.step_tokens, least_pages, least_pages});
  if (plan.outputs().size() != 1 || plan.outputs()[0].rank() != 2)
    fail(Code::graph, "'{}' must have one output, logits [batch, vocabulary]", model.step.name());
  logits_ = context_.empty(plan.outputs()[0]);
  logits_row_ = {logits_.dtype(), {logits_.shape()[1]}};
  workspace_.take(context_, plan.workspace_bytes(), stream());
  // The pools need no clearing: a slot is read only after it was written.
  for (const NamedDesc& pool : plan.states()) pools_.push_back({pool.name, context_.empty(pool)});
}

Stepper::Sizes Stepper::sizes_of(const Step& step) const {
  Sizes sizes{std::ssize(step), 0, least_pages, least_pages};
  for (const Row& row : step) {
    sizes.tokens += row.count;
    sizes.max_pages = std::max(sizes.max_pages, std::ssize(row.sequence->pages));
    sizes.encoder_pages = std::max(sizes.encoder_pages, std::ssize(row.sequence->encoder_pages));
  }
  // Attention skips padding, but the GEMMs do not. Steps with prompts differ more in their tokens,
  // so they get fewer sizes of batch.
  const bool decodes = sizes.tokens == sizes.batch;
  sizes.batch = std::min(bucket(sizes.batch, decodes ? 3 : 1), options_.max_batch);
  sizes.tokens = decodes ? sizes.batch
                         : std::clamp(bucket(sizes.tokens, 4), sizes.batch + 1,
                                      std::max(options_.step_tokens, sizes.batch + 1));
  sizes.max_pages = bucket(sizes.max_pages, 1);
  sizes.encoder_pages = bucket(sizes.encoder_pages, 1);
  return sizes;
}

Plan Stepper::plan_for(const Sizes& sizes) const {
  DimValues dims{{"batch", sizes.batch},
                 {"tokens", sizes.tokens},
                 {"max_pages", sizes.max_pages},
                 {"pages", pages_},
                 {"page_size", options_.page_size}};
  if (encoder_) dims["encoder_pages"] = sizes.encoder_pages;
  return step_.setup_for(dims);
}

Enqueued Stepper::execute(const OpsRunner& runner, const Plan& plan, Bindings bindings) {
  bindings.workspace = workspace_.take(context_, plan.workspace_bytes(), stream());
  return runner.execute(plan, bindings, stream());
}

Stepper::Forward Stepper::launch(const Plan& plan, const TensorList& inputs) {
  const Tensor logits = logits_.view(plan.outputs()[0]);
  return {execute(step_, plan, {inputs, pools_, {logits}}), logits};
}

void Stepper::encode(const Sequence& sequence) {
  if (!encoder_ || !sequence.request.encoder_input) return;
  const Tensor& input = *sequence.request.encoder_input;
  const Plan plan = encoder_->setup(
      {TensorDesc(input.dtype(), input.shape()), TensorDesc(DType::i64, {sequence.encoder_length})},
      pools_);
  const models::PackedTensors inputs(plan.inputs());
  copy(inputs.within(inputs.bytes())[0], input);
  const std::span<int64_t> slots = inputs.values<int64_t>(plan.inputs()[1].name);
  for (int64_t at = 0; at < sequence.encoder_length; ++at)
    slots[at] = slot_of(sequence.encoder_pages, at, options_.page_size);
  const Tensor uploaded = inputs_.take(context_, inputs.bytes().bytes(), stream());
  copy(uploaded, inputs.bytes(), stream());
  execute(*encoder_, plan, {inputs.within(uploaded), pools_}).check();
}

Stepper::Forward Stepper::forward(const Step& step, const Tensor& drawn) {
  const Sizes sizes = sizes_of(step);
  const Plan plan = plan_for(sizes);
  const models::PackedTensors packed(plan.inputs());
  const bool feeds = fill_inputs(packed, step, options_.page_size);
  if (broadcast_) exchange(Signal::step, sizes);

  const std::size_t bytes = packed.bytes().bytes();
  const Tensor staged = staging_.at(turn_++ % staging_.size()).take(context_, bytes, stream());
  Tensor inputs = inputs_.take(context_, bytes, stream());
  // On a stream of its own, since a large copy from pageable memory waits for its stream.
  copy(staged, packed.bytes(), uploads_.get());
  context_.wait_stream(stream(), uploads_.get());
  copy(inputs, staged, stream());
  if (feeds) {
    const TensorList ids{packed.within(staged).at("input_ids"), drawn};
    execute(feed_, feed_.setup(ids), {ids, {}, {packed.within(inputs).at("input_ids")}});
  }
  if (broadcast_) inputs = broadcast(inputs);
  Forward result = launch(plan, packed.within(inputs));
  // Only a check gives up on a rank that is gone.
  if (broadcast_) result.work.check();
  return result;
}

Tensor Stepper::broadcast(const Tensor& bytes) {
  const Tensor received = received_.take(context_, bytes.bytes(), stream());
  const OpsRunner& runner = broadcast_.value();  // NOLINT(bugprone-unchecked-optional-access)
  execute(runner, runner.setup({bytes}), {{bytes}, {}, {received}}).check();
  return received;
}

std::pair<Stepper::Signal, Stepper::Sizes> Stepper::exchange(Signal signal, const Sizes& sizes) {
  std::array header{static_cast<int64_t>(signal), sizes.batch, sizes.tokens, sizes.max_pages};
  const Tensor host = Tensor::borrow(header.data(), {DType::u8, {sizeof header}}, Device::cpu());
  const Tensor sent = inputs_.take(context_, sizeof header, stream());
  copy(sent, host, stream());
  copy(host, broadcast(sent), stream());
  return {static_cast<Signal>(header[0]), {header[1], header[2], header[3]}};
}

void Stepper::signal(Signal signal) {
  if (broadcast_) exchange(signal, {});
}

bool Stepper::follow() {
  const auto [signal, sizes] = exchange(Signal::idle, {});
  if (signal != Signal::step) return signal == Signal::idle;
  const Plan plan = plan_for(sizes);
  const models::PackedTensors packed(plan.inputs());
  const Tensor inputs = broadcast(inputs_.take(context_, packed.bytes().bytes(), stream()));
  launch(plan, packed.within(inputs)).work.check();
  return true;
}

}  // namespace runner::engine
