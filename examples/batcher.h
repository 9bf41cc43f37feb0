#pragma once

// A continuous batcher over Llama's paged step graph. See docs/serving.md.
#include <runner/models/decoder.h>
#include <runner/runner.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>

namespace example {

using runner::models::TokenIds;
using std::int64_t;

struct Request {
  int64_t id = 0;
  TokenIds prompt;
  int64_t max_new_tokens = 16;
  runner::models::Sampling sampling{};
};

struct Limits {
  int64_t batch = 8;    ///< Requests that run at once.
  int64_t tokens = 64;  ///< In one step, and at least `batch`. Longer prompts are chunked.
  int64_t pages = 64;   ///< In the pool.
  int64_t page_size = 16;
  int64_t max_pages = 16;  ///< For one request.
};

class Batcher {
 public:
  Batcher(const runner::models::Llama& model, const Limits& limits)
      : model_(model), limits_(limits), free_pages_(limits.pages) {
    if (limits.tokens < limits.batch) throw std::invalid_argument("fewer tokens than requests");
    std::iota(free_pages_.begin(), free_pages_.end(), 0);
    const runner::Context& context = model.context();
    const runner::OpsRunner runner(context, model.paged_step_graph({.sample = true}));
    // Two plans serve every step: a small one while all requests decode, and one for prompts.
    runner::TensorList pools;
    for (const int64_t tokens : {limits.batch, limits.tokens}) {
      const runner::Plan plan = runner.setup_for({{"batch", limits.batch},
                                                  {"tokens", tokens},
                                                  {"pages", limits.pages},
                                                  {"page_size", limits.page_size},
                                                  {"max_pages", limits.max_pages}});
      // The pools need no clearing: a slot is read only after it was written.
      while (pools.size() < plan.states().size()) {
        pools.push_back(context.empty(plan.states()[pools.size()]));
      }
      runner::Bindings bindings{
          {}, pools, plan.allocate_outputs(), context.allocate(plan.workspace_bytes())};
      for (const auto& input : plan.inputs()) {
        bindings.inputs.push_back({input.name, context.empty(input)});
      }
      steps_.push_back({bindings, plan.bind(bindings)});
    }
  }

  void submit(Request request) {
    const auto is_id = [&](int64_t id) { return id >= 0 && id < model_.config().vocab_size; };
    if (request.prompt.empty() || !std::ranges::all_of(request.prompt, is_id) ||
        request.max_new_tokens < 1 ||
        pages_for(request) > std::min(limits_.max_pages, limits_.pages)) {
      throw std::invalid_argument("the request is empty, too long, or has an unknown id");
    }
    if (std::isnan(request.sampling.temperature) || std::isnan(request.sampling.top_p)) {
      throw std::invalid_argument("the request's temperature or top_p is NaN");
    }
    waiting_.push_back(std::move(request));
  }

  [[nodiscard]] bool idle() const { return waiting_.empty() && running_.empty(); }

  /// Runs one step. Returns the new ids of each request that it finished, by the request's id.
  /// If a request's logits are NaN, it drops that one and throws; the next step serves the others.
  std::map<int64_t, TokenIds> step() {
    admit();
    if (running_.empty()) return {};
    // Every request gets one token, so none stalls. Prompts share what is left, oldest first.
    int64_t spare = limits_.tokens - std::ssize(running_);
    for (Running& own : running_) {
      own.chunk = 1 + std::min(std::ssize(own.tokens) - own.cached - 1, spare);
      spare -= own.chunk - 1;
    }
    const TokenIds next = run(steps_[limits_.tokens - spare <= limits_.batch ? 0 : 1]);

    std::map<int64_t, TokenIds> finished;
    const TokenIds& ends = model_.config().eos_token_ids;
    for (std::size_t row = 0; row < running_.size(); ++row) {
      Running& own = running_[row];
      own.cached += own.chunk;
      if (own.cached < std::ssize(own.tokens)) continue;
      own.tokens.push_back(next[row]);
      const auto made = own.tokens.begin() + std::ssize(own.request.prompt);
      if (own.tokens.end() - made == own.request.max_new_tokens ||
          std::ranges::find(ends, next[row]) != ends.end()) {
        finished.emplace(own.request.id, TokenIds(made, own.tokens.end()));
        free_pages_.insert(free_pages_.end(), own.pages.begin(), own.pages.end());
        own.pages.clear();
      }
    }
    std::erase_if(running_, [](const Running& own) { return own.pages.empty(); });
    return finished;
  }

 private:
  struct Running {
    Request request;
    TokenIds tokens;  ///< The prompt, and what has followed it.
    std::vector<std::int32_t> pages;
    int64_t cached = 0;  ///< How many of the tokens are in the pages.
    int64_t chunk = 0;   ///< How many more this step adds.
  };

  struct Step {
    runner::Bindings bindings;
    runner::Execution execution;
  };

  [[nodiscard]] int64_t pages_for(const Request& request) const {
    return (std::ssize(request.prompt) + request.max_new_tokens - 2) / limits_.page_size + 1;
  }

  /// A request gets all the pages that it may need, so that it never has to be evicted.
  void admit() {
    while (!waiting_.empty() && std::ssize(running_) < limits_.batch &&
           pages_for(waiting_.front()) <= std::ssize(free_pages_)) {
      const auto taken = free_pages_.end() - pages_for(waiting_.front());
      running_.push_back({waiting_.front(), waiting_.front().prompt, {taken, free_pages_.end()}});
      free_pages_.erase(taken, free_pages_.end());
      waiting_.pop_front();
    }
  }

  /// Only the pages of the others have changed, and their step will write the same to them again.
  void drop_request_with_bad_logits(const Step& step) {
    const std::vector<float> logits = step.bindings.outputs.at("logits").to_vector<float>();
    const int64_t vocabulary = model_.config().vocab_size;
    for (int64_t row = 0; row < std::ssize(running_); ++row) {
      const auto own = std::span(logits).subspan(row * vocabulary, vocabulary);
      if (std::ranges::all_of(own, [](float logit) { return logit < HUGE_VALF; }) &&
          std::isfinite(std::ranges::max(own))) {
        continue;
      }
      const Running dropped = std::move(running_[row]);
      running_.erase(running_.begin() + row);
      free_pages_.insert(free_pages_.end(), dropped.pages.begin(), dropped.pages.end());
      throw runner::Error(runner::Code::data, "request " + std::to_string(dropped.request.id) +
                                                  " is dropped: its logits are NaN or infinite");
    }
  }

  [[nodiscard]] TokenIds run(const Step& step) {
    TokenIds ids, positions, slots, seeds, top_k;  // NOLINT(readability-isolate-declaration)
    std::vector<std::int32_t> offsets{0}, lengths, table, last_rows;  // NOLINT
    std::vector<float> temperature, top_p;                            // NOLINT
    for (const Running& own : running_) {
      for (int64_t at = own.cached; at < own.cached + own.chunk; ++at) {
        ids.push_back(own.tokens[at]);
        positions.push_back(at);
        slots.push_back(own.pages[at / limits_.page_size] * limits_.page_size +
                        at % limits_.page_size);
      }
      offsets.push_back(static_cast<std::int32_t>(ids.size()));
      last_rows.push_back(offsets.back() - 1);
      lengths.push_back(static_cast<std::int32_t>(own.cached + own.chunk));
      table.insert(table.end(), own.pages.begin(), own.pages.end());
      table.resize(lengths.size() * limits_.max_pages, -1);
      seeds.push_back(static_cast<int64_t>(own.request.sampling.seed));
      temperature.push_back(own.request.sampling.temperature);
      top_k.push_back(own.request.sampling.top_k);
      top_p.push_back(own.request.sampling.top_p);
    }
    const auto upload = [&](const char* name, auto values, auto padding) {
      const runner::Tensor& input = step.bindings.inputs.at(name);
      values.resize(input.numel(), padding);
      runner::copy(input, runner::Tensor::from(input.shape(), values));
    };
    upload("input_ids", ids, 0);
    upload("position_ids", positions, 0);
    upload("cache_slots", slots, -1);
    upload("query_offsets", offsets, offsets.back());
    upload("kv_lengths", lengths, 0);
    upload("block_table", table, -1);
    upload("last_rows", last_rows, last_rows.back());
    upload("seeds", seeds, 0);
    upload("temperature", temperature, 0.F);
    upload("top_k", top_k, 0);
    upload("top_p", top_p, 1.F);
    step.execution.launch();
    try {
      step.execution.check();
    } catch (const runner::Error& error) {
      if (error.code() == runner::Code::data) drop_request_with_bad_logits(step);
      throw;
    }
    return step.bindings.outputs.at("next_ids").to_vector<int64_t>();
  }

  runner::models::Llama model_;
  Limits limits_;
  std::vector<Step> steps_;
  std::vector<std::int32_t> free_pages_;
  std::deque<Request> waiting_;
  std::vector<Running> running_;
};

}  // namespace example
