#include "src/runner/execute/addresses.h"

#include <algorithm>

#include "src/base/format.h"
#include "src/core/layout.h"
#include "src/device/read_only.h"
#include "src/runner/execute/overlap.h"
#include "src/runner/plan/signature.h"

namespace runner {
namespace {

/// Calls `visit(port, kind, planned descriptor, tensor)` for each of the caller's tensors.
template <class Visitor>
void for_each_tensor(const PlanData& plan, const Bindings& bindings, const Visitor& visit) {
  std::size_t first_port = 0;
  const auto list = [&](const std::vector<NamedDesc>& descs, const PortPlaces& places,
                        const TensorList& tensors, std::string_view kind) {
    if (tensors.size() < descs.size()) {
      std::vector<bool> given(descs.size());
      for (const NamedTensor& entry : tensors) {
        given[port_of(descs, places, entry, &entry - tensors.begin(), kind)] = true;
      }
      const auto missing = std::find(given.begin(), given.end(), false) - given.begin();
      fail(Code::argument, "the {} '{}' is missing", kind, descs[missing].name);
    }
    for (const NamedTensor& entry : tensors) {
      const std::size_t index = port_of(descs, places, entry, &entry - tensors.begin(), kind);
      visit(first_port + index, kind, descs[index], entry.tensor);
    }
    first_port += descs.size();
  };
  list(plan.signature.inputs, plan.program->input_places, bindings.inputs, "input");
  list(plan.signature.states, plan.program->state_places, bindings.states, "state");
  list(plan.signature.outputs, plan.program->output_places, bindings.outputs, "output");
}

void check_tensor(std::string_view kind, const NamedDesc& planned, const Tensor& tensor,
                  Device device) {
  const TensorDesc& desc = tensor.desc();
  if (desc.dtype != planned.dtype || !same_layout(desc, planned)) {
    fail(desc.dtype != planned.dtype ? Code::dtype : Code::shape,
         "the {} '{}' is {}, but the plan was made for {}", kind, planned.name, desc, planned);
  }
  if (tensor.data() != nullptr && tensor.device() == device &&
      desc.alignment >= planned.alignment) {
    return;
  }
  if (desc.numel() == 0) return;
  if (tensor.data() == nullptr) {
    fail(Code::argument, "the {} '{}' is only a descriptor", kind, planned.name);
  }
  if (tensor.device() != device) {
    fail(Code::argument, "the {} '{}' is on {}, but the plan runs on {}", kind, planned.name,
         tensor.device(), device);
  }
  fail(Code::shape,
       "the {} '{}' is aligned to {} bytes, but the plan was made for {}; give it to setup", kind,
       planned.name, desc.alignment, planned.alignment);
}

void check_workspace(const PlanData& plan, const Tensor& memory, Device device) {
  const std::size_t bytes = memory.data() == nullptr ? 0 : memory.bytes();
  if (bytes < plan.workspace_bytes || !memory.desc().is_contiguous()) {
    fail(Code::argument, "the workspace has {} bytes, but the plan needs {} in one piece", bytes,
         plan.workspace_bytes);
  }
  if (reinterpret_cast<std::uintptr_t>(memory.data()) % Workspace::alignment != 0) {
    fail(Code::argument, "the workspace at {} is not aligned to {} bytes",
         static_cast<const void*>(memory.data()), Workspace::alignment);
  }
  if (memory.device() != device) {
    fail(Code::argument, "the workspace is on {}, but the plan runs on {}", memory.device(),
         device);
  }
  if (is_read_only(memory)) fail(Code::argument, "the workspace is read-only");
}

void* workspace_of(const PlanData& plan, const Bindings& bindings) {
  return plan.workspace_bytes == 0 ? nullptr : bindings.workspace.memory.data();
}

std::uint64_t mix(std::size_t port, const void* address) {
  const std::uint64_t x = (reinterpret_cast<std::uintptr_t>(address) + port) * 0x9e3779b97f4a7c15U;
  return (x ^ (x >> 29U)) * (2 * port + 1);
}

}  // namespace

std::uint64_t check_and_hash(const PlanData& plan, const Bindings& bindings) {
  const Device device = plan.context().options.device;
  if (plan.workspace_bytes > 0) check_workspace(plan, bindings.workspace.memory, device);
  std::uint64_t hash = mix(plan.signature.ports(), workspace_of(plan, bindings));
  for_each_tensor(
      plan, bindings,
      [&](std::size_t port, std::string_view kind, const NamedDesc& planned, const Tensor& tensor) {
        check_tensor(kind, planned, tensor, device);
        if (plan.written[port] && is_read_only(tensor)) {
          fail(Code::argument, "the {} '{}' is written, but is read-only", kind, planned.name);
        }
        hash += mix(port, tensor.data());
      });
  return hash;
}

bool has_addresses(const PlanData& plan, const Bindings& bindings, const Addresses& addresses) {
  bool same = addresses.back() == workspace_of(plan, bindings);
  for_each_tensor(plan, bindings,
                  [&](std::size_t port, std::string_view, const NamedDesc&, const Tensor& tensor) {
                    same = same && addresses[port] == tensor.data();
                  });
  return same;
}

Addresses addresses_of(const PlanData& plan, const Bindings& bindings) {
  Addresses addresses(plan.signature.ports() + 1, workspace_of(plan, bindings));
  std::vector<Extent> extents(addresses.size());
  extents.back() = {reinterpret_cast<std::uintptr_t>(addresses.back()), plan.workspace_bytes};
  struct Label {
    std::string_view kind;
    std::string_view name;
  };
  std::vector<Label> labels(addresses.size());
  labels.back() = {"workspace", "workspace"};
  for_each_tensor(
      plan, bindings,
      [&](std::size_t port, std::string_view kind, const NamedDesc& planned, const Tensor& tensor) {
        if (!labels[port].kind.empty()) {
          fail(Code::argument, "the {} '{}' is given twice", kind, planned.name);
        }
        addresses[port] = tensor.data();
        labels[port] = {kind, planned.name};
        extents[port] = {reinterpret_cast<std::uintptr_t>(tensor.data()), tensor.bytes(),
                         plan.written[port], is_dense(planned) ? nullptr : &planned};
      });
  if (const auto overlap = find_overlap(extents)) {
    const Label& written = labels[overlap->first];
    const Label& other = labels[overlap->second];
    fail(Code::argument, "the {} '{}' is written, and overlaps the {} '{}'", written.kind,
         written.name, other.kind, other.name);
  }
  return addresses;
}

}  // namespace runner
