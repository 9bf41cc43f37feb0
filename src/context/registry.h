#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runner/kernel.h"
#include "runner/op_def.h"
#include "src/ops/traits.h"

namespace runner {

/// An op with its kernels for one backend.
struct OpEntry {
  OpDef def;
  OpTraits traits{};
  bool is_private = false;
  bool is_users = false;
  /// Highest priority first.
  std::vector<std::shared_ptr<const KernelDef>> kernels{};
  /// Different for each registration of a user's kernel, and 0 while there is none. It keeps the
  /// process's caches from confusing two contexts' kernels of one name.
  std::uint64_t user_stamp = 0;

  /// Whether it runs even if nothing reads its results.
  [[nodiscard]] bool has_effect() const {
    return traits.has_effect || def.collective || !def.writes.empty();
  }
  /// Whether the op and all its kernels are ours. A user's may give other values each time, and
  /// must run where the graph asks for it.
  [[nodiscard]] bool is_builtin() const { return !is_users && user_stamp == 0; }
};

/// The known ops and kernels. A context replaces its registry on each registration, so runners
/// keep the one that they were made with.
class Registry {
 public:
  /// The built-in ops, without kernels.
  Registry();
  explicit Registry(Backend backend);

  void add_user_op(OpDef def);
  /// One for another backend serves no plan.
  void add_user_kernel(KernelDef def, Backend backend);

  /// For the CPU, with one kernel for each op: the built-in one, or else the user's of lowest
  /// priority.
  [[nodiscard]] Registry reference() const;

  /// Throws unless graphs may use an op of this name.
  [[nodiscard]] const OpEntry& public_op(std::string_view name) const;
  [[nodiscard]] const OpEntry& private_op(std::string_view name) const;
  [[nodiscard]] const auto& entries() const { return entries_; }

 private:
  OpEntry& add_kernel(KernelDef def);

  std::map<std::string, OpEntry, std::less<>> entries_;
  std::vector<KernelDef> user_cpu_kernels_;
};

}  // namespace runner
