#include "src/kernels/common/inner_kernel.h"

#include <algorithm>
#include <utility>

namespace runner {

std::shared_ptr<const KernelDef> kernel_among(const KernelDefs& defs, std::string_view op,
                                              std::string_view prefix) {
  return std::make_shared<const KernelDef>(*std::ranges::find_if(
      defs, [&](const KernelDef& def) { return def.op == op && def.name.starts_with(prefix); }));
}

Case inner_case(const Case& outer, Op op, const std::vector<TensorDesc>& inputs,
                const TensorDesc& output, std::size_t taken) {
  Case inner{std::move(op), {}, {output}, outer.gpu, outer.tf32, outer.deterministic};
  inner.services = outer.services;
  for (const TensorDesc& input : inputs) inner.inputs.push_back({input, true, false});
  if (outer.scratch_limit != SIZE_MAX)
    inner.scratch_limit = outer.scratch_limit - std::min(taken, outer.scratch_limit);
  return inner;
}

InnerKernel::InnerKernel(std::shared_ptr<const KernelDef> def, Case problem, Choice choice)
    : def_(std::move(def)), problem_(std::move(problem)), choice_(std::move(choice)) {
  if (problem_.outputs[0].numel() > 0) prepared_ = def_->prepare(problem_, choice_);
}

void InnerKernel::launch(const Arguments& outer, std::span<const void* const> inputs, void* output,
                         Stream stream, void* scratch) const {
  if (prepared_.data == nullptr) return;
  def_->launch({problem_,
                choice_,
                inputs.first(problem_.inputs.size()),
                {&output, 1},
                scratch,
                prepared_.data.get(),
                outer.fault,
                outer.dependent && def_->dependent_launch},
               stream);
}

}  // namespace runner
