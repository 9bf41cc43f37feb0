#include "src/runner/plan/selection.h"

#include "src/base/format.h"
#include "src/cache/key.h"
#include "src/context/case_key.h"
#include "src/ops/fused/private_ops.h"
#include "src/runner/plan/tuner.h"

namespace runner {
namespace {

using Ready = std::shared_ptr<const ReadyKernel>;

/// What the tiers hold: plain data, which owns nothing of a GPU's.
struct Decision {
  std::string kernel;  ///< Empty if none takes this fused op.
  Choice choice;
};

std::string encode(const Decision& decision) {
  std::string bytes;
  KeyWriter(bytes).word(decision.kernel).word(decision.choice.name).numbers(decision.choice.data);
  return bytes;
}

SharedCache<Decision>& global_tier() {
  // Never destroyed: other threads and static destructors may still set up at exit.
  static constinit PerProcess<SharedCache<Decision>> tier;
  return tier.get();
}

/// Null once this thread has begun to destroy its thread-local objects.
Lru<Decision>* local_tier() {
  thread_local bool gone = false;
  struct Tier : Lru<Decision> {
    ~Tier() { gone = true; }
  };
  if (gone) return nullptr;
  thread_local Tier tier;
  return &tier;
}

/// Ranks would have to measure a collective together, and a copy's layouts settle its kernel.
bool is_tunable(const OpEntry& entry) {
  return !entry.def.collective && entry.def.name != ops::Relayout::name;
}

class Selection {
 public:
  Selection(const Context& context, const OpEntry& entry, const Case& problem,
            const KernelRequest& request)
      : context_(context),
        state_(detail::ContextState::of(context)),
        entry_(entry),
        problem_(problem),
        case_key_(case_key(problem)),
        forced_(request.forced),
        fused_(request.fused),
        measures_(state_.options.tune == Tune::measure && is_tunable(entry)),
        may_measure_(request.may_measure) {}

  Ready select() {
    const Options& options = state_.options;
    std::string key = tier_key();
    if (measures_ && !may_measure_ && !is_cached(key)) {
      measures_ = false;
      key = tier_key();
    }
    const Decision decision = decide(key);
    if (decision.kernel.empty()) return nullptr;

    key += encode(decision);
    return state_.prepared.get(key, options.cache_global, state_.prepared_tally, [&] {
      if (fresh_ == nullptr) fresh_ = candidates().restore(decision.kernel, decision.choice);
      if (fresh_ == nullptr) fresh_ = search();
      if (fresh_ == nullptr || !fresh_->def->fallback) return fresh_;
      ReadyKernel explained = *fresh_;
      // Someone who forces a fallback may want to keep the other kernels' libraries from loading.
      explained.fallback_reasons = forced_.empty() ? candidates().reasons_for_fallback()
                                                   : std::vector<std::string>{"FORCE names it"};
      return std::make_shared<const ReadyKernel>(std::move(explained));
    });
  }

 private:
  [[nodiscard]] Candidates candidates() const { return {state_, entry_, problem_}; }

  [[nodiscard]] std::string tier_key() const {
    std::string key = case_key_;
    KeyWriter(key)
        .word(forced_)
        .number(entry_.user_stamp)
        .number(measures_ ? 1 : 0)
        .word(state_.options.cache_dir);
    return key;
  }

  static bool is_cached(const std::string& key) {
    Lru<Decision>* local = local_tier();
    return (local != nullptr && local->find(key) != nullptr) || global_tier().contains(key);
  }

  Decision decide(const std::string& key) {
    const Options& options = state_.options;
    Lru<Decision>* local = options.cache_local > 0 ? local_tier() : nullptr;
    if (local != nullptr) {
      if (const Decision* found = local->find(key)) {
        ++state_.local_tally.hits;
        return *found;
      }
      ++state_.local_tally.misses;
    }
    Decision decision = global_tier().get(key, options.cache_global, state_.global_tally, [&] {
      fresh_ = search();
      return fresh_ ? Decision{fresh_->def->name, fresh_->choice} : Decision{};
    });
    if (local != nullptr) {
      state_.local_tally.evictions += local->insert(key, decision, options.cache_local).size();
    }
    return decision;
  }

  Ready search() {
    Candidates asked = candidates();
    Ready found = forced_.empty() ? measured_or_first(asked) : asked.named(forced_);
    if (found != nullptr || fused_) return found;
    if (problem_.scratch_limit != SIZE_MAX) return least_hungry();
    if (forced_.empty()) asked.refuse();

    std::vector<std::string> labels;
    Candidates others = candidates();
    for (const Ready& other : others.all(Candidates::most_listed)) labels.push_back(other->label());
    if (labels.empty()) others.refuse();
    fail(Code::unsupported, "the forced choice '{}' cannot run {} here; these can: {}", forced_,
         problem_.op, join(labels));
  }

  /// For a case that nothing serves within its limit on scratch.
  Ready least_hungry() {
    Case unlimited = problem_;
    unlimited.scratch_limit = SIZE_MAX;
    Ready best = select_kernel(context_, entry_, unlimited, {forced_, false, false});
    if (!forced_.empty()) return best;
    for (const Ready& other : Candidates(state_, entry_, unlimited).all(Candidates::most_listed)) {
      if (other->prepared.scratch_bytes < best->prepared.scratch_bytes) best = other;
    }
    return best;
  }

  Ready measured_or_first(Candidates& asked) {
    if (Ready stored = from_disk(asked)) return stored;
    if (!measures_) return asked.first();
    const ReadyKernels all = asked.all(Candidates::most_listed);
    if (all.size() < 2) return all.empty() ? nullptr : all[0];
    Ready best = fastest(context_, entry_, problem_, all, *asked.first()->def);
    if (state_.disk) state_.disk->write(disk_key(), encode({best->def->name, best->choice}));
    return best;
  }

  Ready from_disk(Candidates& asked) {
    const auto& kernels = entry_.kernels;
    const bool has_options = kernels.size() > 1 || (kernels.size() == 1 && kernels[0]->choices);
    const auto bytes = state_.disk && has_options && is_tunable(entry_)
                           ? state_.disk->read(disk_key())
                           : std::nullopt;
    if (!bytes) return nullptr;
    KeyReader reader(*bytes);
    const Decision stored{reader.word(), {reader.word(), reader.numbers()}};
    return reader.read_exactly() ? asked.restore(stored.kernel, stored.choice) : nullptr;
  }

  /// Entries outlast new built-in kernels, but not a new library or a change in the user's kernels.
  [[nodiscard]] std::string disk_key() const {
    std::string key = case_key_;
    for (const auto& kernel : entry_.kernels) {
      if (kernel->version || entry_.user_stamp != 0) {
        KeyWriter(key).word(kernel->name).word(kernel->version ? kernel->version() : "");
      }
    }
    return key;
  }

  const Context& context_;
  detail::ContextState& state_;
  const OpEntry& entry_;
  const Case& problem_;
  std::string case_key_;
  const std::string& forced_;
  bool fused_;
  bool measures_;
  bool may_measure_;
  Ready fresh_;  ///< What the search prepared, which need not be prepared again.
};

}  // namespace

Ready select_kernel(const Context& context, const OpEntry& entry, const Case& problem,
                    const KernelRequest& request) {
  return Selection(context, entry, problem, request).select();
}

}  // namespace runner
