#include "models/engine/sequence.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "src/base/arithmetic.h"
#include "src/base/format.h"

namespace runner::engine {
namespace {

using std::int64_t;

void check_ids(const char* what, const models::TokenIds& ids, int64_t vocabulary) {
  for (const int64_t id : ids) {
    if (id < 0 || id >= vocabulary)
      fail(Code::argument, "{} has the id {}, outside the vocabulary, [0, {})", what, id,
           vocabulary);
  }
}

/// A copy in the port's type, with a batch axis.
Tensor encoder_input_of(const Tensor& given, const ValueType& port) {
  std::vector<int64_t> shape(given.shape().begin(), given.shape().end());
  if (shape.size() < port.shape.size()) shape.insert(shape.begin(), 1);
  const Tensor values = given.cpu(port.dtype);
  return Tensor::from_bytes(port.dtype, shape,
                            {static_cast<const std::byte*>(values.data()), values.bytes()});
}

Request completed(Request request, const StepModel& model, int64_t vocabulary) {
  if (model.encoder && !request.encoder_input)
    fail(Code::argument, "the model has an encoder, so a request needs an encoder_input");
  if (model.start_id && std::ranges::count(request.prompt, *model.start_id) == 0)
    request.prompt.insert(request.prompt.begin(), *model.start_id);
  if (request.prompt.empty()) fail(Code::argument, "the prompt is empty");
  check_ids("the prompt", request.prompt, vocabulary);
  check_ids("stop_ids", request.stop_ids, vocabulary);
  if (request.max_new_tokens < 0)
    fail(Code::argument, "max_new_tokens is {}, but must not be negative", request.max_new_tokens);
  if (request.logprobs &&
      (*request.logprobs < 0 || *request.logprobs > Request::most_top_logprobs)) {
    fail(Code::argument, "logprobs is {}, but must be from 0 to {}", *request.logprobs,
         Request::most_top_logprobs);
  }
  if (!std::isfinite(request.presence_penalty) || !std::isfinite(request.frequency_penalty))
    fail(Code::argument, "presence_penalty and frequency_penalty must be finite");
  if (request.stop_at_eos)
    request.stop_ids.insert(request.stop_ids.end(), model.end_ids.begin(), model.end_ids.end());
  if (!request.seed) {
    std::random_device device;
    request.seed = std::uniform_int_distribution<std::uint64_t>()(device);
  }
  return request;
}

models::RuledSequence ruled(const Request& request, const StepModel& model, int64_t vocabulary) {
  LogitRules rules = request.logit_rules.value_or(model.logit_rules);
  rules.repetition_penalty = request.repetition_penalty.value_or(rules.repetition_penalty);
  return {std::move(rules),
          request.stop_at_eos ? request.stop_ids : model.end_ids,
          vocabulary,
          request.prompt,
          {request.presence_penalty, request.frequency_penalty}};
}

}  // namespace

Sequence::Sequence(Request given, const StepModel& model, int64_t vocabulary, int64_t capacity,
                   int64_t page_size)
    : request(completed(std::move(given), model, vocabulary)),
      channel(std::make_shared<detail::Channel>(request.seed.value_or(0))),
      length(std::ssize(request.prompt)),
      ruled_(ruled(request, model, vocabulary)) {
  models::check_sampling(sampling());
  if (request.encoder_input) encoder_length = model.encoded_length(*request.encoder_input);
  if (request.encoder_input && model.encoder)
    request.encoder_input =
        encoder_input_of(*request.encoder_input, model.encoder->inputs()[0].type);
  // The last token is never put into the caches.
  const int64_t room = capacity - round_up(encoder_length, page_size) + 1;
  if (length >= room) {
    fail(Code::limit, "the request needs {} tokens of the caches to start, and cache_tokens is {}",
         length + round_up(encoder_length, page_size), capacity);
  }
  if (length >= model.max_length.value_or(room)) {
    fail(Code::limit, "the prompt has {} tokens, and the model has only {} places for it and more",
         length, model.max_length.value_or(room));
  }
  const int64_t most = std::min(room, model.max_length.value_or(room));
  max_length = length + std::min(request.max_new_tokens, most - length);
  if (max_length == length) end(Finish::length);
}

models::Sampling Sequence::sampling() const {
  return {request.temperature, request.top_k, request.top_p, request.seed.value_or(0)};
}

models::Draw Sequence::next_draw() try {
  models::Draw draw = draw_of(ruled_, sampling(), max_length - std::ssize(request.prompt));
  draw.logprobs = request.logprobs;
  if (request.mask) {
    std::vector<std::uint32_t> allowed(models::mask_words(ruled_.vocabulary()), UINT32_MAX);
    request.mask(tokens(), allowed);
    // A token that the rules force stands.
    if (draw.allowed.empty()) draw.allowed = std::move(allowed);
  }
  return draw;
} catch (...) {
  end(Finish::failed, std::current_exception());
  return {};
}

void Sequence::append(const std::optional<Token>& token) try {
  if (!token) {
    fail(Code::data,
         "there is no next token after {}: the logits hold NaN or +inf{}; OPSRUNNER_OVERFLOW=stop "
         "names the node where such a value arose",
         tokens().size(), request.mask ? ", or the mask allows none" : "");
  }
  ruled_.append(token->id);
  channel->push(*token);
  if (request.on_update) request.on_update();
  if (std::ranges::find(request.stop_ids, token->id) != request.stop_ids.end()) end(Finish::stop);
  if (std::ssize(tokens()) == max_length) end(Finish::length);
} catch (...) {
  end(Finish::failed, std::current_exception());
}

void Sequence::end(Finish finish, std::exception_ptr error) {
  if (has_ended()) return;
  finish_ = finish;
  error_ = std::move(error);
}

void Sequence::announce() try {
  channel->end(finish_, std::move(error_));
  if (request.on_update) request.on_update();
} catch (...) {  // NOLINT(bugprone-empty-catch): the request has ended, so there is none to fail.
}

}  // namespace runner::engine
