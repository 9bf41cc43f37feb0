#pragma once

#include <type_traits>

#include "src/base/format.h"
#include "src/kernels/common/portable/expert_linear.h"
#include "src/kernels/common/portable/image_sampling.h"
#include "src/kernels/common/portable/scans.h"
#include "src/kernels/common/portable/scatter_reduce.h"

namespace runner::portable {

/// Calls `add(std::type_identity<Algorithm>(), kernel's name, def)` for each op that has a portable
/// algorithm. The backend completes `def`.
template <class Adder>
void for_each_algorithm(const Adder& add) {
  const auto of = [](std::string_view op) {
    return KernelDef{.op = std::string(op), .priority = 0};
  };
  for (const auto op :
       {ops::Cumprod::name, ops::Cummax::name, ops::Cummin::name, ops::Logcumsumexp::name}) {
    KernelDef def = of(op);
    def.supports = any_strides;
    add(std::type_identity<Scan>(), "scan", def);
  }
  add(std::type_identity<Search>(), "searchsorted", of(ops::Searchsorted::name));
  add(std::type_identity<BitCopy>(), "bitcast", of(ops::Bitcast::name));
  for (const auto op : {ops::Rand::name, ops::Randn::name})
    add(std::type_identity<Random>(), "random", of(op));

  KernelDef scatter = of(ops::ScatterReduce::name);
  scatter.supports = any_strides;
  scatter.describe_fault = describe_index_fault;
  add(std::type_identity<ScatterReduce>(), "scatter_reduce", scatter);

  KernelDef experts = of(ops::ExpertLinear::name);
  experts.supports = any_strides;
  experts.fallback = true;
  experts.describe_fault = ExpertLinear::describe_fault;
  add(std::type_identity<ExpertLinear>(), "expert_linear_plain", experts);

  KernelDef sampler = of(ops::GridSample::name);
  sampler.supports = [](const Case& problem) {
    return problem.inputs[1].is_contiguous() ? Support::yes() : Support::after_copy_of(1);
  };
  add(std::type_identity<GridSample>(), "grid_sample", sampler);
  sampler.op = ops::RoiAlign::name;
  sampler.describe_fault = [](const Case& problem, std::int64_t box, std::uint8_t /*code*/) {
    return text("box {} names none of the {} images", box, problem.inputs[0].shape[0]);
  };
  add(std::type_identity<RoiAlign>(), "roi_align", sampler);
}

}  // namespace runner::portable
