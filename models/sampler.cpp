#include "models/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "runner/ops.h"
#include "src/base/arithmetic.h"
#include "src/base/format.h"

namespace runner::models {
namespace {

using std::int64_t;

constexpr int word_bits = 32;
/// A graph has only the parts that some row of the step needs.
enum Feature : std::uint8_t { edits = 1, masks = 2, logprobs = 4, top_logprobs = 8 };

Value edited(Graph& graph, const Value& logits) {
  const auto list = [&](const char* name, DType dtype) {
    return graph.input(name, dtype, {"edits"});
  };
  const Value places = list("places", DType::i64);
  const Value biases = list("biases", DType::f32);
  const Value penalties = list("penalties", DType::f32);
  const Dim count = logits.dim(0) * logits.dim(1);
  Value all = graph.add(ops::Reshape{{count}}, {graph.add(ops::Cast{DType::f32}, {logits})});
  // Spare places after the logits take the edits that are only padding.
  all = graph.add(ops::Concat{0}, {all, biases});
  Value own = graph.add(ops::Add{}, {graph.add(ops::Gather{}, {all, places}), biases});
  own = graph.add(ops::Where{},
                  {graph.add(ops::Lt{}, {own, 0}), graph.add(ops::Mul{}, {own, penalties}),
                   graph.add(ops::Div{}, {own, penalties})});
  own = graph.add(ops::Add{}, {own, list("offsets", DType::f32)});
  all = graph.add(ops::Slice{.end = count}, {graph.add(ops::Scatter{}, {all, places, own})});
  return graph.add(ops::Reshape{logits.shape()}, {all});
}

Value masked(Graph& graph, const Value& logits) {
  const auto words = static_cast<int64_t>(mask_words(logits.dim(1).value()));
  const Value allowed = graph.input("allowed", DType::i32, {"batch", words, 1});
  const Value shifts = graph.add(ops::Arange{.end = word_bits, .dtype = DType::i32}, {});
  Value bits =
      graph.add(ops::BitwiseAnd{}, {graph.add(ops::BitwiseRightShift{}, {allowed, shifts}), 1});
  bits = graph.add(ops::Reshape{{"batch", words * word_bits}}, {graph.add(ops::Ne{}, {bits, 0})});
  bits = graph.add(ops::Slice{.dim = 1, .end = logits.dim(1)}, {bits});
  return graph.add(ops::Where{}, {bits, logits, -HUGE_VAL});
}

Value log_softmax(Graph& graph, const Value& x) {
  const std::vector<int64_t> axes{1};
  const Value shifted = graph.add(ops::Sub{}, {x, graph.add(ops::Amax{axes, true}, {x})});
  const Value sum = graph.add(ops::Sum{axes, true}, {graph.add(ops::Exp{}, {shifted})});
  return graph.add(ops::Sub{}, {shifted, graph.add(ops::Log{}, {sum})});
}

Graph sampling_graph(DType dtype, int64_t vocabulary, unsigned features) {
  Graph graph("sampler");
  const Value given = graph.input("logits", dtype, {"batch", vocabulary});
  Value logits = (features & edits) != 0 ? edited(graph, given) : given;
  if ((features & masks) != 0) logits = masked(graph, logits);
  const auto by_row = [&](const char* name, DType own) {
    return graph.input(name, own, {"batch"});
  };
  const Value ids = graph.add(
      ops::Sample{},
      {logits, by_row("seeds", DType::i64), by_row("positions", DType::i64),
       by_row("temperature", DType::f32), by_row("top_k", DType::i64), by_row("top_p", DType::f32)},
      "sample");
  graph.output("ids", ids);
  const auto chosen_of = [&](const Value& all) {
    return graph.add(ops::Gather{1}, {all, graph.add(ops::Unsqueeze{1}, {ids})});
  };
  // A row that is a fault gets its argmax, so this tells which rows those are.
  graph.output("chosen_logits", chosen_of(logits));
  if ((features & logprobs) == 0) return graph;
  const Value all = log_softmax(graph, graph.add(ops::Cast{DType::f32}, {given}));
  graph.output("logprobs", chosen_of(all));
  if ((features & top_logprobs) == 0) return graph;
  const std::vector<Value> top = graph.add(
      ops::Topk{.k = std::min(Request::most_top_logprobs, vocabulary)}, {all}, "top", {"", ""});
  graph.output("top_logprobs", top[0]);
  graph.output("top_ids", top[1]);
  return graph;
}

void fill_edits(const PackedTensors& inputs, const std::vector<Draw>& draws, const Shape& logits) {
  const auto places = inputs.values<int64_t>("places");
  const auto biases = inputs.values<float>("biases");
  const auto penalties = inputs.values<float>("penalties");
  const auto offsets = inputs.values<float>("offsets");
  std::iota(places.begin(), places.end(), logits[0] * logits[1]);
  std::ranges::fill(penalties, 1);
  for (int64_t row = 0, at = 0; row < std::ssize(draws); ++row) {
    for (const auto& [id, edit] : draws[row].edits) {
      places[at] = row * logits[1] + id;
      biases[at] = edit.bias;
      penalties[at] = edit.penalty;
      offsets[at++] = edit.offset;
    }
  }
}

void fill_rows(const PackedTensors& inputs, const std::vector<Draw>& draws) {
  const auto allowed = inputs.values<std::uint32_t>("allowed");
  std::ranges::fill(allowed, UINT32_MAX);
  for (std::size_t row = 0; row < draws.size(); ++row) {
    const Draw& draw = draws[row];
    inputs.values<std::uint64_t>("seeds")[row] = draw.sampling.seed;
    inputs.values<int64_t>("positions")[row] = draw.position;
    inputs.values<float>("temperature")[row] = draw.sampling.temperature;
    inputs.values<int64_t>("top_k")[row] = draw.sampling.top_k;
    inputs.values<float>("top_p")[row] = draw.sampling.top_p;
    std::ranges::copy(draw.allowed, allowed.subspan(row * draw.allowed.size()).begin());
  }
}

}  // namespace

std::size_t mask_words(int64_t vocabulary) { return divide_up<int64_t>(vocabulary, word_bits); }

Draw draw_of(const RuledSequence& sequence, const Sampling& sampling, int64_t max_new_tokens) {
  Draw draw{sampling, sequence.length()};
  if (const std::optional<int64_t> id = sequence.forced(max_new_tokens)) {
    draw.allowed.resize(mask_words(sequence.vocabulary()));
    draw.allowed[*id / word_bits] = 1U << static_cast<unsigned>(*id % word_bits);
  } else {
    draw.edits = sequence.edits();
  }
  return draw;
}

void check_sampling(const Sampling& sampling) {
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0) {
    fail(Code::argument, "temperature is {}, but must be finite and not negative",
         sampling.temperature);
  }
  if (sampling.top_k < 0) {
    fail(Code::argument, "top_k is {}, but must not be negative", sampling.top_k);
  }
  if (std::isnan(sampling.top_p) || sampling.top_p < 0 || sampling.top_p > 1) {
    fail(Code::argument, "top_p is {}, but must be from 0 to 1", sampling.top_p);
  }
}

Sampler::Sampler(const Context& context, DType dtype, int64_t max_batch, int64_t vocabulary)
    : context_(context),
      dtype_(dtype),
      max_batch_(max_batch),
      vocabulary_(vocabulary),
      transfers_(context.create_stream()) {
  // Enough for every output of the largest graph, with its alignment.
  constexpr int64_t row_bytes = 64 + 12 * Request::most_top_logprobs;
  results_ = context.zeros(DType::u8, {(max_batch + 1) * row_bytes});
}

const OpsRunner& Sampler::runner_with(unsigned features) {
  if (!runners_.contains(features))
    runners_.try_emplace(features, context_, sampling_graph(dtype_, vocabulary_, features));
  return runners_.at(features);
}

void Sampler::enqueue(const Tensor& logits, const std::vector<Draw>& draws, Stream stream) {
  constexpr std::size_t least_edits = 1024;
  unsigned features = 0;
  std::size_t edit_count = 0;
  logprobs_.clear();
  for (const Draw& draw : draws) {
    edit_count += draw.edits.size();
    if (!draw.edits.empty()) features |= edits;
    if (!draw.allowed.empty()) features |= masks;
    if (draw.logprobs) features |= logprobs;
    if (draw.logprobs > 0) features |= top_logprobs;
    logprobs_.push_back(draw.logprobs);
  }
  DimValues dims{{"batch", logits.shape()[0]}};
  if (edit_count > 0) dims["edits"] = std::bit_ceil(std::max(edit_count, least_edits));
  const OpsRunner& runner = runner_with(features);
  const Plan plan = runner.setup_for(dims);

  const PackedTensors inputs({plan.inputs().begin() + 1, plan.inputs().end()});
  fill_edits(inputs, draws, logits.shape());
  fill_rows(inputs, draws);
  // On a stream of its own, since a large copy from pageable memory waits for its stream.
  const Tensor uploaded = inputs_.take(context_, inputs.bytes().bytes(), stream);
  copy(uploaded, inputs.bytes(), transfers_.get());
  context_.wait_stream(stream, transfers_.get());

  outputs_ = PackedTensors(plan.outputs());
  Bindings bindings{inputs.within(uploaded),
                    {},
                    outputs_.within(results_),
                    workspace_.take(context_, plan.workspace_bytes(), stream)};
  bindings.inputs.push_back({"logits", logits});
  enqueued_ = runner.execute(plan, bindings, stream);
  context_.wait_stream(transfers_.get(), stream);
}

std::vector<std::optional<Token>> Sampler::collect() {
  copy(outputs_.bytes(), results_.view(outputs_.bytes().desc()), transfers_.get());
  const auto chosen = outputs_.within(outputs_.bytes()).at("chosen_logits").to_vector<float>();
  const int64_t listed = std::min(Request::most_top_logprobs, vocabulary_);
  std::vector<std::optional<Token>> tokens(logprobs_.size());
  for (int64_t row = 0; row < std::ssize(tokens); ++row) {
    if (!std::isfinite(chosen[row])) continue;
    Token& token = tokens[row].emplace(Token{outputs_.values<int64_t>("ids")[row]});
    if (logprobs_[row]) token.logprob = outputs_.values<float>("logprobs")[row];
    for (int64_t i = 0; i < std::min(logprobs_[row].value_or(0), listed); ++i) {
      token.top_logprobs.emplace_back(outputs_.values<int64_t>("top_ids")[row * listed + i],
                                      outputs_.values<float>("top_logprobs")[row * listed + i]);
    }
  }
  return tokens;
}

}  // namespace runner::models
