#include "ops/harness/harness.h"

#include <fnmatch.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "ops/harness/trial.h"
#include "runner/kernel.h"
#include "src/base/format.h"

namespace runner::test {
namespace {

constexpr std::size_t guard_bytes = 4096;
constexpr std::size_t most_choices = 8;
constexpr std::size_t most_contexts = 256;

bool matches(const std::string& glob, const std::string& name) {
  return fnmatch(glob.c_str(), name.c_str(), FNM_EXTMATCH) == 0;
}

std::string label(const KernelNodeInfo& node) { return node.kernel + ":" + node.choice; }

std::string describe(const Plan& plan) {
  std::vector<std::string> nodes;
  for (const KernelNodeInfo& node : plan.kernels()) {
    nodes.push_back(text("{}={}", node.path, label(node)));
  }
  return nodes.empty() ? "no kernel" : join(nodes);
}

/// The planner's own copies, on which nothing can be forced.
bool is_copy(const KernelNodeInfo& node) { return node.op.name == "relayout"; }

/// Up to `most_choices` of a kernel's candidates, evenly spread from its first to its last.
std::vector<std::string> some_choices(std::vector<std::string> choices, const std::string& kernel) {
  std::erase_if(choices, [&](const auto& name) { return !name.starts_with(kernel + ":"); });
  if (choices.size() <= most_choices) return choices;
  std::vector<std::string> some(most_choices);
  for (std::size_t i = 0; i < most_choices; ++i) {
    some[i] = choices[i * (choices.size() - 1) / (most_choices - 1)];
  }
  return some;
}

}  // namespace

/// A kernel, or one choice of it, to force on a node.
struct Harness::Attempt {
  Force force;
  bool may_decline = false;
  bool replay = false;

  static std::vector<Attempt> list(const OpsRunner& runner, const Plan& plan) {
    std::vector<Attempt> attempts;
    const std::vector<KernelDef> kernels = runner.context().kernels();
    const std::vector<KernelNodeInfo> nodes = plan.kernels();
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      const KernelNodeInfo& node = nodes[i];
      if (is_copy(node)) continue;
      // No generated kernel takes this choice, so its ops run apart.
      if (node.kernel.starts_with("nvrtc."))
        attempts.push_back({{node.path, "cuda.elementwise"}, true, true});
      const std::vector<std::string> candidates = runner.candidates(plan, i);
      // Candidates suit the operands as this plan has them. Another kernel may want no copy, and
      // then have other choices.
      const bool after_copy = std::ranges::any_of(
          node.inputs, [](const NamedDesc& input) { return input.name.ends_with(":copy"); });
      for (const KernelDef& kernel : kernels) {
        if (kernel.op != node.op.name) continue;
        if (after_copy && kernel.name != node.kernel) {
          attempts.push_back({{node.path, kernel.name}, true, true});
        }
        const std::vector<std::string> choices = some_choices(candidates, kernel.name);
        for (const std::string& choice : choices) {
          if (choice == label(node)) continue;
          attempts.push_back({{node.path, choice}, after_copy, choice == choices.front()});
        }
      }
    }
    return attempts;
  }
};

std::string kernel_key(const std::string& op, const std::string& kernel) {
  return kernel + " for " + op;
}

Harness::Harness(HarnessOptions options)
    : options_(std::move(options)),
      unforced_(make_context({})),
      stream_(unforced_.create_stream()) {}

std::vector<std::string> Harness::run(const OpCase& op_case) {
  const std::string name = to_string(op_case);
  if (!matches(options_.cases, name)) return {};

  std::vector<std::string> failures;
  const auto guarded = [&](const std::string& what, const std::function<std::string()>& action) {
    std::string problem;
    try {
      problem = action();
    } catch (const std::exception& error) {
      problem = text("{} threw: {}", what, error.what());
    }
    if (!problem.empty()) failures.push_back(name + "\n  " + problem);
  };

  guarded("setting up", [&] {
    const Trial trial(op_case, options_.device, options_.guards ? guard_bytes : 0);
    const OpsRunner runner(unforced_, trial.graph());
    const Plan plan = trial.setup(runner);
    guarded(describe(plan), [&] { return run_plan(trial, runner, plan, true); });
    for (const Attempt& attempt : Attempt::list(runner, plan)) {
      if (!failures.empty() && !lasting_error(options_.device).empty()) break;
      guarded(text("forcing {}={}", attempt.force.pattern, attempt.force.choice),
              [&] { return run_forced(trial, attempt); });
    }
    return std::string();
  });
  return failures;
}

Context Harness::make_context(std::vector<Force> force) const {
  Context context({.device = options_.device, .force = std::move(force)});
  if (options_.extend) options_.extend(context);
  return context;
}

// Kept, since a context holds library handles and plans that are slow to make.
const Context& Harness::context_for(const Force& force) {
  const std::string key = force.pattern + "=" + force.choice;
  if (const auto found = forced_.find(key); found != forced_.end()) return found->second;
  if (forced_.size() == most_contexts) forced_.clear();
  return forced_.emplace(key, make_context({force})).first->second;
}

std::string Harness::run_forced(const Trial& trial, const Attempt& attempt) {
  const OpsRunner runner(context_for(attempt.force), trial.graph());
  std::optional<Plan> plan;
  try {
    plan = trial.setup(runner);
  } catch (const Error& error) {
    if (!attempt.may_decline || error.code() != Code::unsupported) throw;
    return {};
  }
  const bool used = std::ranges::any_of(plan->kernels(), [&](const KernelNodeInfo& node) {
    return node.path == attempt.force.pattern &&
           (label(node) == attempt.force.choice || node.kernel == attempt.force.choice);
  });
  if (used) return run_plan(trial, runner, *plan, attempt.replay);
  if (attempt.may_decline) return {};
  return text("{} was forced on {}, but the plan has {}", attempt.force.choice,
              attempt.force.pattern, describe(*plan));
}

std::string Harness::run_plan(const Trial& trial, const OpsRunner& runner, const Plan& plan,
                              bool replay) {
  const std::vector<KernelNodeInfo> nodes = plan.kernels();
  const auto wanted = [&](const auto& node) { return matches(options_.kernels, label(node)); };
  if (options_.kernels != "*" && std::ranges::none_of(nodes, wanted)) return {};
  const auto barred = [&](const auto& node) { return matches(options_.without, label(node)); };
  if (std::ranges::any_of(nodes, barred)) return {};
  for (const KernelNodeInfo& node : nodes) ++runs_[kernel_key(node.op.name, node.kernel)];

  std::string problems = trial.run(runner, plan, stream_.get(), false);
  if (!problems.empty()) return describe(plan) + problems;
  if (!replay || !options_.device.is_cuda()) return {};
  problems = trial.run(runner, plan, stream_.get(), true);
  return problems.empty() ? "" : describe(plan) + ", only as a CUDA graph" + problems;
}

}  // namespace runner::test
