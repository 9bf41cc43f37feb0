#include "models/ruled_choice.h"

#include <algorithm>
#include <bit>

#include "runner/ops.h"

namespace runner::models {
namespace {

Graph editing_graph(const Tensor& logits) {
  const std::int64_t batch = logits.shape()[0];
  Graph graph("logit_rules");
  const Value given = graph.input("logits", logits.dtype(), to_dims(logits.shape()));
  const Value places = graph.input("places", DType::i64, {"edits"});
  const Value biases = graph.input("biases", DType::f32, {"edits"});
  const Value penalties = graph.input("penalties", DType::f32, {"edits"});
  const auto by_row = [&](const char* name, DType dtype) {
    return graph.input(name, dtype, {batch});
  };
  const Value positions = by_row("positions", DType::i64);

  Value all =
      graph.add(ops::Reshape{{logits.numel()}}, {graph.add(ops::Cast{DType::f32}, {given})});
  // Spare places after the logits take the edits that are only padding.
  all = graph.add(ops::Concat{0}, {all, biases});
  const Value biased = graph.add(ops::Add{}, {graph.add(ops::Gather{}, {all, places}), biases});
  const Value edited = graph.add(
      ops::Where{}, {graph.add(ops::Lt{}, {biased, 0}), graph.add(ops::Mul{}, {biased, penalties}),
                     graph.add(ops::Div{}, {biased, penalties})});
  all = graph.add(ops::Scatter{}, {all, places, edited});
  all = graph.add(ops::Slice{.dim = 0, .start = 0, .end = logits.numel()}, {all});
  all = graph.add(ops::Reshape{given.shape()}, {all});
  graph.output("next_ids", graph.add(ops::Sample{},
                                     {all, by_row("seeds", DType::i64), positions,
                                      by_row("temperature", DType::f32),
                                      by_row("top_k", DType::i64), by_row("top_p", DType::f32)},
                                     "sample_under_logit_rules"));
  return graph;
}

}  // namespace

RuledChoice::RuledChoice(const Decoder& decoder, const std::vector<TokenIds>& prompts,
                         const GenerateOptions& options)
    : logits_(decoder.logits()),
      max_new_tokens_(options.max_new_tokens),
      runner_(decoder.model().context(), editing_graph(logits_)),
      stream_(runner_.context().create_stream()),
      sampling_(runner_.context(), logits_.shape()[0]) {
  check_logit_rules(decoder.model().config());
  for (const TokenIds& prompt : prompts) {
    sampling_.set(sequences_.size(), options.sampling);
    sequences_.emplace_back(decoder.model().config(), prompt);
  }
}

void RuledChoice::bind(std::int64_t room) {
  const Context& context = runner_.context();
  const Plan plan = runner_.setup_for({{"edits", room}});
  TensorList inputs{logits_, context.empty(DType::i64, {room}), context.empty(DType::f32, {room}),
                    context.empty(DType::f32, {room}),
                    context.empty(DType::i64, {logits_.shape()[0]})};
  sampling_.append_to(inputs);
  bindings_ = {inputs, {}, plan.allocate_outputs(), context.allocate(plan.workspace_bytes())};
  execution_ = plan.bind(bindings_);
  room_ = room;
}

TokenIds RuledChoice::sample(Edits edits) {
  constexpr std::size_t least_room = 1024;
  if (std::ssize(edits.places) > room_) {
    bind(static_cast<std::int64_t>(std::bit_ceil(std::max(edits.places.size(), least_room))));
  }
  while (std::ssize(edits.places) < room_) {
    edits.places.push_back(logits_.numel() + std::ssize(edits.places));
  }
  TokenIds positions;
  positions.reserve(sequences_.size());
  for (const RuledSequence& sequence : sequences_) positions.push_back(sequence.length());
  const auto upload = [&](std::size_t input, auto& values, auto padding) {
    const Tensor& target = bindings_.inputs[input];
    values.resize(target.numel(), padding);
    copy(target, Tensor::from(target.shape(), values), stream_.get());
  };
  upload(1, edits.places, 0);
  upload(2, edits.biases, 0.F);
  upload(3, edits.penalties, 1.F);
  upload(4, positions, 0);
  sampling_.upload(stream_.get());
  execution_->launch(stream_.get());  // NOLINT(bugprone-unchecked-optional-access): bound above.
  const Tensor ids = Tensor::host(DType::i64, bindings_.outputs[0].shape());
  copy(ids, bindings_.outputs[0], stream_.get());
  execution_->check();  // NOLINT(bugprone-unchecked-optional-access)
  return ids.to_vector<std::int64_t>();
}

void RuledChoice::choose_again(TokenIds& next) {
  Edits edits;
  for (std::int64_t b = 0; b < std::ssize(sequences_); ++b) {
    if (next[b] < 0) continue;
    for (const auto& [id, edit] : sequences_[b].edits()) {
      edits.places.push_back(b * logits_.shape()[1] + id);
      edits.biases.push_back(edit.bias);
      edits.penalties.push_back(edit.penalty);
    }
  }
  const TokenIds chosen = edits.places.empty() ? next : sample(std::move(edits));
  for (std::size_t b = 0; b < sequences_.size(); ++b) {
    if (next[b] < 0) continue;
    next[b] = sequences_[b].forced(max_new_tokens_).value_or(chosen[b]);
    sequences_[b].append(next[b]);
  }
}

}  // namespace runner::models
