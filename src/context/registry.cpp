#include "src/context/registry.h"

#include <algorithm>
#include <atomic>

#include "src/base/suggest.h"
#include "src/kernels/builtin.h"
#include "src/ops/rules.h"

namespace runner {
namespace {

void require_prefix(std::string_view what, const std::string& name) {
  const std::size_t dot = name.find('.');
  if (dot == std::string::npos || dot == 0 || dot + 1 == name.size() ||
      name.find_first_of(":,= ") != std::string::npos) {
    fail(Code::argument,
         "the {} '{}' needs a prefixed name, such as 'acme.swish', without blanks or any of :,=",
         what, name);
  }
}

}  // namespace

Registry::Registry() {
  for (auto& [def, traits] : builtin_ops().all) {
    const std::string name = def.name;
    entries_.emplace(name, OpEntry{std::move(def), traits});
  }
  for (const auto& [def, traits] : private_ops().all) {
    entries_.emplace(def.name, OpEntry{.def = def, .traits = traits, .is_private = true});
  }
}

Registry::Registry(Backend backend) : Registry() {
  for (KernelDef& def : builtin_kernels(backend)) add_kernel(std::move(def));
}

void Registry::add_user_op(OpDef def) {
  const std::string name = def.name;
  require_prefix("op", name);
  if (!def.infer) fail(Code::argument, "the op '{}' has no `infer`", name);
  if (def.view && !def.writes.empty()) {
    fail(Code::argument, "the op '{}' cannot both be a view and write", name);
  }
  if (!entries_.emplace(name, OpEntry{.def = std::move(def), .is_users = true}).second) {
    fail(Code::argument, "the op '{}' is already registered", name);
  }
}

void Registry::add_user_kernel(KernelDef def, Backend backend) {
  require_prefix("kernel", def.name);
  if (!def.launch) fail(Code::argument, "the kernel '{}' has no `launch`", def.name);
  const OpEntry& entry = at_place([&] { return text("the kernel '{}'", def.name); },
                                  [&]() -> const OpEntry& { return public_op(def.op); });
  if (entry.def.view) fail(Code::argument, "{} is a view, and takes no kernel", def.op);
  for (const auto& kernel : entry.kernels) {
    if (def.backend == backend && kernel->name == def.name)
      fail(Code::argument, "{} already has a kernel '{}'", def.op, def.name);
  }
  if (def.backend == Backend::cpu) user_cpu_kernels_.push_back(def);
  if (def.backend != backend) return;
  static std::atomic<std::uint64_t> stamps = 0;
  add_kernel(std::move(def)).user_stamp = ++stamps;
}

Registry Registry::reference() const {
  Registry result(Backend::cpu);
  for (const auto& [name, entry] : entries_) {
    if (result.entries_.contains(name)) continue;
    result.add_user_op(entry.def);
    const KernelDef* plainest = nullptr;
    for (const KernelDef& kernel : user_cpu_kernels_) {
      if (kernel.op == name && (plainest == nullptr || kernel.priority < plainest->priority))
        plainest = &kernel;
    }
    if (plainest != nullptr) result.add_user_kernel(*plainest, Backend::cpu);
  }
  return result;
}

OpEntry& Registry::add_kernel(KernelDef def) {
  OpEntry& entry = entries_.at(def.op);
  const auto place =
      std::find_if(entry.kernels.begin(), entry.kernels.end(),
                   [&](const auto& other) { return other->priority < def.priority; });
  entry.kernels.insert(place, std::make_shared<const KernelDef>(std::move(def)));
  return entry;
}

const OpEntry& Registry::public_op(std::string_view name) const {
  const auto found = entries_.find(name);
  if (found != entries_.end() && !found->second.is_private) return found->second;
  std::vector<std::string> names;
  for (const auto& [known, entry] : entries_) {
    if (!entry.is_private) names.push_back(known);
  }
  fail(Code::graph, "unknown op '{}'{}", name,
       name.find('.') == std::string_view::npos
           ? suggest(name, names)
           : "; register it with the context, and give the Graph that context if it asks for "
             "shapes");
}

const OpEntry& Registry::private_op(std::string_view name) const {
  return entries_.at(std::string(name));
}

}  // namespace runner
