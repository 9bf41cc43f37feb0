#include "runner/engine.h"

#include <condition_variable>
#include <mutex>
#include <thread>

#include "models/engine/scheduler.h"
#include "models/engine/stepper.h"
#include "runner/communicator.h"
#include "src/base/arithmetic.h"
#include "src/base/format.h"

namespace runner {
namespace {

using engine::Row;
using engine::Step;
using engine::Stepper;
using std::int64_t;

/// How often an idle first rank tells the others that it is still there.
constexpr std::chrono::milliseconds heartbeat{200};

/// Checks the options.
int64_t pages_of(const EngineOptions& options) {
  // Slots and lengths travel as i32.
  constexpr int64_t most = 1 << 30;
  for (const auto& [name, value] :
       {std::pair("max_batch", options.max_batch), std::pair("step_tokens", options.step_tokens),
        std::pair("cache_tokens", options.cache_tokens), std::pair("page_size", options.page_size),
        std::pair("max_waiting", options.max_waiting)}) {
    if (value < 1 || value > most)
      fail(Code::argument, "{} is {}, but must be from 1 to 2^30", name, value);
  }
  if (options.step_tokens < options.max_batch) {
    fail(Code::argument, "step_tokens is {}, but must be at least max_batch, {}",
         options.step_tokens, options.max_batch);
  }
  return divide_up(options.cache_tokens, options.page_size);
}

}  // namespace

/// The thread holds this too, so that a hook may drop the last reference to its engine.
struct Engine::State {
  /// A step whose draws are on the stream.
  struct Flight {
    Step step;
    Stepper::Forward forward;
  };

  State(StepModel given, const EngineOptions& limits)
      : model(std::move(given)),
        options(limits),
        pages(pages_of(options)),
        stepper(model, options, pages),
        vocabulary(stepper.logits().numel()),
        sampler(model.context, stepper.logits().dtype, options.max_batch, vocabulary),
        scheduler(options, pages, model.short_length),
        statistics(scheduler.statistics()) {}

  [[nodiscard]] bool follows() const {
    const std::optional<Communicator>& ranks = model.context.options().communicator;
    return ranks && ranks->rank() != 0;
  }

  void run() noexcept {
    try {
      if (follows()) {
        while (stepper.follow()) {
        }
      } else {
        lead();
      }
    } catch (...) {
      give_up(std::current_exception());
    }
    // The tensors must outlive the work on them, even after a failure.
    try {
      model.context.synchronize(stepper.stream());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the requests have been told.
    }
  }

  /// No caller is left waiting.
  void give_up(const std::exception_ptr& error) {
    {
      const std::scoped_lock lock(mutex);
      failure = error;
      closed = true;
    }
    take_requests();
    retire(true);
  }

  void lead() {
    for (bool stops = false; !stops;) {
      stops = take_requests();
      retire(stops);
      if (scheduler.is_idle() && !flight) {
        signal(stops ? Stepper::Signal::stop : Stepper::Signal::idle);
      } else {
        advance();
        retire(false);
        if (stops) signal(Stepper::Signal::stop);
      }
    }
  }

  void signal(Stepper::Signal signal) {
    try {
      stepper.signal(signal);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): later steps report a failed rank.
    }
  }

  /// Waits while there is nothing to do. Returns whether the engine is closed.
  bool take_requests() {
    std::unique_lock lock(mutex);
    const auto has_work = [&] {
      return closed || !inbox.empty() || !scheduler.is_idle() || flight;
    };
    if (model.context.options().communicator) {
      woken.wait_for(lock, heartbeat, has_work);
    } else {
      woken.wait(lock, has_work);
    }
    statistics.waiting += std::ssize(inbox);
    for (auto& sequence : inbox) scheduler.add(std::move(sequence));
    inbox.clear();
    return closed;
  }

  void publish_statistics() {
    const std::scoped_lock lock(mutex);
    statistics = scheduler.statistics();
    statistics.generated_tokens = generated_tokens;
  }

  /// A caller who sees the end of a request also sees it in the statistics.
  void retire(bool cancel_all) {
    const engine::Sequences ended = scheduler.remove_ended(cancel_all);
    publish_statistics();
    for (const auto& sequence : ended) sequence->announce();
  }

  /// The model's work for the next step is enqueued before the ids of this one are read. So the GPU
  /// is busy while the host delivers those, runs the hooks and plans the step after.
  void advance() {
    Step step = scheduler.schedule();
    publish_statistics();  // What was admitted has left the queue.
    try {
      for (const Row& row : step) {
        if (row.is_admitted) encode(*row.sequence);
      }
      std::optional<Stepper::Forward> forward;
      if (!step.empty()) forward = stepper.forward(step, sampler.ids());
      land();
      if (!forward) return;
      std::vector<models::Draw> draws(step.size());
      for (std::size_t i = 0; i < step.size(); ++i) {
        if (step[i].draws() && !step[i].sequence->has_ended())
          draws[i] = step[i].sequence->next_draw();
      }
      sampler.enqueue(forward->logits, draws, stepper.stream());
      flight = Flight{std::move(step), std::move(*forward)};
    } catch (...) {
      if (flight) step.insert(step.end(), flight->step.begin(), flight->step.end());
      for (const Row& row : step) row.sequence->end(Finish::failed, std::current_exception());
      scheduler.forget_prefixes();
      flight.reset();
    }
  }

  void encode(engine::Sequence& sequence) try { stepper.encode(sequence); } catch (const Error&) {
    sequence.end(Finish::failed, std::current_exception());
  }

  /// Delivers the tokens of the step in flight.
  void land() {
    if (!flight) return;
    const std::vector<std::optional<Token>> tokens = sampler.collect();
    flight->forward.work.poll();
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      const Row& row = flight->step[i];
      if (!row.draws() || row.sequence->has_ended()) continue;
      row.sequence->append(tokens[i]);
      if (tokens[i]) ++generated_tokens;
    }
    flight.reset();
  }

  const StepModel model;
  const EngineOptions options;
  const int64_t pages;

  // The thread's own.
  Stepper stepper;
  const int64_t vocabulary;
  models::Sampler sampler;
  engine::Scheduler scheduler;
  std::optional<Flight> flight;
  int64_t generated_tokens = 0;

  std::mutex mutex;  ///< For the five below.
  std::condition_variable woken;
  engine::Sequences inbox;
  EngineStatistics statistics;
  bool closed = false;
  std::exception_ptr failure;

  std::mutex joining;
  std::thread thread;
  std::thread::id thread_id;
};

Engine::Engine(const StepModel& model, const EngineOptions& options)
    : state_(std::make_shared<State>(model, options)) {
  state_->thread = std::thread([state = state_] { state->run(); });
  state_->thread_id = state_->thread.get_id();
}

Engine::~Engine() {
  try {
    close();
  } catch (...) {  // NOLINT(bugprone-empty-catch): `close` is for those who want to know.
  }
  // A hook has destroyed the engine.
  if (state_->thread.joinable()) state_->thread.detach();
}

Generation Engine::submit(Request request) {
  State& state = *state_;
  if (state.follows()) fail(Code::argument, "only the first rank's engine takes requests");
  const auto sequence = std::make_shared<engine::Sequence>(
      std::move(request), state.model, state.vocabulary, state.pages * state.options.page_size,
      state.options.page_size);
  const std::scoped_lock lock(state.mutex);
  if (state.failure) std::rethrow_exception(state.failure);
  if (state.closed) fail(Code::argument, "the engine is closed");
  if (state.statistics.waiting + std::ssize(state.inbox) >= state.options.max_waiting) {
    fail(Code::limit, "the engine's queue is full: max_waiting is {}", state.options.max_waiting);
  }
  state.inbox.push_back(sequence);
  state.woken.notify_one();
  return Generation(sequence->channel);
}

void Engine::close() {
  State& state = *state_;
  {
    const std::scoped_lock lock(state.mutex);
    state.closed = true;
    state.woken.notify_one();
  }
  if (std::this_thread::get_id() == state.thread_id) return;
  const std::scoped_lock lock(state.joining);
  if (state.thread.joinable()) state.thread.join();
  if (state.failure) std::rethrow_exception(state.failure);
}

EngineStatistics Engine::statistics() const {
  const std::scoped_lock lock(state_->mutex);
  EngineStatistics all = state_->statistics;
  all.waiting += std::ssize(state_->inbox);
  return all;
}

}  // namespace runner
