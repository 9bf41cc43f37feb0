#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "src/kernels/kernel_defs.h"

// For kernels that are made of other kernels.
namespace runner {

/// What `Arguments::scratch` is aligned to, and so also an inner kernel's part of it.
inline constexpr std::size_t scratch_alignment = 256;

/// The first kernel for this op among `defs` whose name starts with `prefix`.
std::shared_ptr<const KernelDef> kernel_among(const KernelDefs& defs, std::string_view op,
                                              std::string_view prefix = "");

/// A case under the settings of `outer`, for one step of its kernel. `taken` is the scratch that
/// the outer kernel needs for itself.
Case inner_case(const Case& outer, Op op, const std::vector<TensorDesc>& inputs,
                const TensorDesc& output, std::size_t taken = 0);

/// A kernel that is prepared as one step of another. It does nothing if its output is empty.
class InnerKernel {
 public:
  InnerKernel(std::shared_ptr<const KernelDef> def, Case problem, Choice choice = {});

  [[nodiscard]] std::size_t scratch_bytes() const { return prepared_.scratch_bytes; }

  void launch(const Arguments& outer, std::span<const void* const> inputs, void* output,
              Stream stream, void* scratch = nullptr) const;

 private:
  std::shared_ptr<const KernelDef> def_;
  Case problem_;
  Choice choice_;
  Prepared prepared_;
};

}  // namespace runner
