#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "src/context/context_state.h"

namespace runner {

/// A kernel with a choice, prepared for one case. Equal nodes of all plans share it.
struct ReadyKernel {
  std::shared_ptr<const KernelDef> def;
  Choice choice;
  /// As the kernel sees it, after the copies.
  Case problem;
  /// The inputs that must be copied into those layouts first.
  std::vector<std::size_t> copies;
  Prepared prepared;
  Counter* launches = nullptr;
  std::vector<std::string> fallback_reasons{};  ///< As in KernelNodeInfo.

  [[nodiscard]] std::string label() const { return def->name + ":" + choice.name; }
};

using ReadyKernels = std::vector<std::shared_ptr<const ReadyKernel>>;

/// Asks an op's kernels about one case, and remembers why they decline.
class Candidates {
 public:
  Candidates(detail::ContextState& context, const OpEntry& entry, const Case& problem)
      : context_(&context), entry_(&entry), problem_(&problem) {}

  /// The first choice of the kernel of highest priority. Null if all decline.
  std::shared_ptr<const ReadyKernel> first();
  /// Up to `most` choices of each kernel, by priority.
  ReadyKernels all(std::size_t most);
  /// The first that `name` fits, as "kernel", "choice" or "kernel:choice". Null if none does.
  std::shared_ptr<const ReadyKernel> named(const std::string& name);
  /// A stored decision. Null if that kernel is gone or declines.
  std::shared_ptr<const ReadyKernel> restore(const std::string& kernel, const Choice& choice);

  /// Why each kernel that is no fallback does not run the case. It is never empty.
  std::vector<std::string> reasons_for_fallback();

  /// Throws the error for a case that nothing took, with each kernel's reason.
  [[noreturn]] void refuse() const;

  static constexpr std::size_t most_listed = 16;

 private:
  std::optional<ReadyKernel> adapt(const std::shared_ptr<const KernelDef>& def);
  std::shared_ptr<const ReadyKernel> prepare(ReadyKernel kernel, Choice choice);
  /// `wanted` sees each choice's name, and the search ends after `enough`.
  template <class Wanted>
  void collect(const std::shared_ptr<const KernelDef>& def, std::size_t most, const Wanted& wanted,
               std::size_t enough, ReadyKernels& found);
  void decline(const KernelDef& def, std::string_view reason);
  void collect_first(const std::shared_ptr<const KernelDef>& def, ReadyKernels& found);
  void warn_of_missing_library(const ReadyKernels& found) const;

  detail::ContextState* context_;
  const OpEntry* entry_;
  const Case* problem_;
  std::vector<std::string> reasons_;
  std::string missing_library_;
  bool putting_off_ = false;
  std::vector<std::shared_ptr<const KernelDef>> put_off_;  ///< Reluctant kernels.
};

}  // namespace runner
