#include "src/runner/plan/candidates.h"

#include <algorithm>

#include "src/base/format.h"
#include "src/base/loop.h"
#include "src/core/layout.h"

namespace runner {
namespace {

constexpr auto any_choice = [](const std::string& /*name*/) { return true; };

TensorDesc layout_of_copy(const TensorDesc& input, const Shape& order) {
  const Shape axes = axes_by_stride(input);
  if (!order.empty() &&
      !std::is_permutation(order.begin(), order.end(), axes.begin(), axes.end())) {
    fail(Code::argument, "a kernel asks for {} in the axis order {}", input, order);
  }
  return dense(input.dtype, input.shape, order);
}

Support support_of(const KernelDef& def, const Case& problem) {
  if (def.supports) return def.supports(problem);
  for (std::size_t i = 0; i < problem.inputs.size(); ++i) {
    if (problem.has(i) && !is_plain(problem.inputs[i])) return Support::after_copy_of(i);
  }
  return Support::yes();
}

}  // namespace

std::optional<ReadyKernel> Candidates::adapt(const std::shared_ptr<const KernelDef>& def) {
  if (problem_->deterministic && !def->deterministic) {
    decline(*def, "it is not deterministic");
    return std::nullopt;
  }
  ReadyKernel kernel{def, {}, *problem_, {}, {}};
  const std::vector<std::size_t>& writes = entry_->def.writes;
  for (std::size_t i = writes.size(); !def->supports && i < kernel.problem.outputs.size(); ++i) {
    TensorDesc& output = kernel.problem.outputs[i];
    output = {output.dtype, output.shape};
  }
  for (;;) {
    const Support support = support_of(*def, kernel.problem);
    if (support.supported && support.reluctant && putting_off_) {
      if (put_off_.empty() || put_off_.back() != def) put_off_.push_back(def);
      return std::nullopt;
    }
    if (support.supported) return kernel;
    const std::size_t index = support.copy_input.value_or(SIZE_MAX);
    const auto among = [&](const std::vector<std::size_t>& list) {
      return std::find(list.begin(), list.end(), index) != list.end();
    };
    if (!kernel.problem.has(index) || among(writes) || among(kernel.copies)) {
      decline(*def, support.reason);
      return std::nullopt;
    }
    TensorDesc& input = kernel.problem.inputs[index];
    input = layout_of_copy(input, support.copy_order);
    kernel.copies.push_back(index);
  }
}

std::shared_ptr<const ReadyKernel> Candidates::prepare(ReadyKernel kernel, Choice choice) {
  const KernelDef& def = *kernel.def;
  kernel.choice = std::move(choice);
  if (def.prepare) kernel.prepared = def.prepare(kernel.problem, kernel.choice);
  if (kernel.prepared.scratch_bytes > problem_->scratch_limit) {
    decline(def, text("{} needs {} bytes of scratch, and the workspace limit leaves {}",
                      kernel.choice.name, kernel.prepared.scratch_bytes, problem_->scratch_limit));
    return nullptr;
  }
  kernel.launches = &context_->launches_of(def.name);
  return std::make_shared<const ReadyKernel>(std::move(kernel));
}

template <class Wanted>
void Candidates::collect(const std::shared_ptr<const KernelDef>& def, std::size_t most,
                         const Wanted& wanted, std::size_t enough, ReadyKernels& found) {
  if (found.size() >= enough) return;
  const auto unless_declined = [&](const auto& work) {
    try {
      work();
    } catch (const Error& error) {
      if (error.code() != Code::library && error.code() != Code::unsupported) throw;
      if (error.code() == Code::library) missing_library_ = error.what();
      decline(*def, error.what());
    }
  };
  std::optional<ReadyKernel> kernel;
  std::vector<Choice> choices;
  unless_declined([&] {
    kernel = adapt(def);
    if (!kernel) return;
    choices = def->choices ? def->choices(kernel->problem, most) : std::vector<Choice>(1);
    if (choices.empty()) decline(*def, "it has no algorithm for this case");
  });
  if (!kernel) return;
  choices.resize(std::min(choices.size(), most));
  for (Choice& choice : choices) {
    if (found.size() >= enough || !wanted(choice.name)) continue;
    unless_declined([&] {
      if (auto ready = prepare(*kernel, std::move(choice))) found.push_back(std::move(ready));
    });
  }
}

void Candidates::collect_first(const std::shared_ptr<const KernelDef>& def, ReadyKernels& found) {
  std::optional<std::string> tried;
  const auto note = [&](const std::string& name) { return tried = name, true; };
  collect(def, 1, note, 1, found);
  // The first choice may need more scratch, shared memory or blocks in a cluster than there are.
  const auto is_other = [&](const std::string& name) { return name != tried; };
  if (tried || problem_->scratch_limit != SIZE_MAX) collect(def, most_listed, is_other, 1, found);
}

void Candidates::warn_of_missing_library(const ReadyKernels& found) const {
  if (missing_library_.empty() || (found.empty() && !entry_->is_private)) return;
  context_->log.warn_once(
      found.empty()       ? text("{}; the unfused kernels serve instead", missing_library_)
      : found.size() == 1 ? text("{}; {} serves instead", missing_library_, found[0]->def->name)
                          : text("{}; other kernels serve instead", missing_library_));
}

std::shared_ptr<const ReadyKernel> Candidates::first() {
  ReadyKernels found;
  putting_off_ = true;
  for (const auto& def : entry_->kernels) collect_first(def, found);
  putting_off_ = false;
  for (const auto& def : put_off_) collect_first(def, found);
  warn_of_missing_library(found);
  return found.empty() ? nullptr : found[0];
}

ReadyKernels Candidates::all(std::size_t most) {
  ReadyKernels found;
  for (const auto& def : entry_->kernels) collect(def, most, any_choice, SIZE_MAX, found);
  warn_of_missing_library(found);
  return found;
}

std::shared_ptr<const ReadyKernel> Candidates::named(const std::string& name) {
  const std::size_t colon = name.find(':');
  const std::string kernel = name.substr(0, colon);
  const std::string choice = colon == std::string::npos ? name : name.substr(colon + 1);
  const auto wanted = [&](const std::string& own) { return own == choice; };
  const bool names_kernel = std::any_of(entry_->kernels.begin(), entry_->kernels.end(),
                                        [&](const auto& def) { return def->name == kernel; });
  ReadyKernels found;
  for (const auto& def : entry_->kernels) {
    if (def->name == name) {
      collect_first(def, found);
    } else if (names_kernel ? def->name == kernel : colon == std::string::npos) {
      collect(def, most_listed, wanted, 1, found);
    }
  }
  return found.empty() ? nullptr : found[0];
}

std::shared_ptr<const ReadyKernel> Candidates::restore(const std::string& kernel,
                                                       const Choice& choice) {
  for (const auto& def : entry_->kernels) {
    if (def->name != kernel) continue;
    try {
      if (auto adapted = adapt(def)) return prepare(std::move(*adapted), choice);
    } catch (const Error& error) {
      if (error.code() != Code::library && error.code() != Code::unsupported) throw;
    }
  }
  return nullptr;
}

std::vector<std::string> Candidates::reasons_for_fallback() {
  for (const auto& def : entry_->kernels) {
    if (def->fallback) continue;
    ReadyKernels found;
    collect(def, 1, any_choice, 1, found);
    if (!found.empty()) decline(*def, "it takes the case, but tuning or priority passed it over");
  }
  if (reasons_.empty()) reasons_.emplace_back("the op has no other kernel on this device");
  return reasons_;
}

void Candidates::decline(const KernelDef& def, std::string_view reason) {
  const std::string line = text("{}: {}", def.name, reason);
  if (reasons_.empty() || reasons_.back() != line) reasons_.push_back(line);
}

void Candidates::refuse() const {
  std::vector<std::string> operands;
  operands.reserve(problem_->inputs.size());
  for (const Case::Input& input : problem_->inputs) {
    operands.push_back(input.given ? to_string(input) : "null");
  }
  fail(missing_library_.empty() ? Code::unsupported : Code::library,
       "no kernel on {} can run {} on ({}){}{}", context_->options.device, problem_->op,
       join(operands), reasons_.empty() ? "" : "; ", join(reasons_, "; "));
}

}  // namespace runner
