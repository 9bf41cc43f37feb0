#include "src/kernels/cuda/jit/generated.h"

#include <algorithm>
#include <map>

#include "src/kernels/builtin.h"
#include "src/kernels/cuda/jit/compiler.h"
#include "src/kernels/services.h"

namespace runner::jit {

static_assert(std::extent_v<decltype(Walk::axes)> == max_rank - 1);

std::shared_ptr<const Module> module_for(const Source& source, const Case& problem) {
  return problem.services->library_plan<Module>(source.kernel, [&] {
    return std::make_shared<const Module>(
        compile(source.whole(), problem.gpu->compute_capability, problem.services->disk),
        source.name);
  });
}

Walk walk_of(const Loop<1>& loop) {
  Walk walk{};
  walk.step = loop.inner_strides()[0];
  walk.row = static_cast<std::uint32_t>(loop.inner_size());
  std::uint64_t period = 1;
  for (int axis = loop.rank - 1; axis > 0; --axis) {
    period *= loop.sizes[axis];
    walk.axes[walk.outer_axes++] = {
        UINT64_MAX / period + 1,
        loop.strides[axis - 1][0] - loop.sizes[axis] * loop.strides[axis][0]};
  }
  return walk;
}

Support supports_types(const Case& problem) {
  const auto is_f8 = [](const auto& value) { return value.dtype == DType::f8e4m3; };
  const bool has_f8 = std::ranges::any_of(problem.inputs, is_f8) ||
                      std::ranges::any_of(problem.op.region->steps, is_f8);
  return has_f8 && problem.gpu->compute_capability < 89
             ? Support::no("this GPU has no instruction for f8e4m3")
             : Support::yes();
}

}  // namespace runner::jit

void runner::cuda::compile_regions(std::span<const Case> regions) {
  std::map<std::string, jit::Source> distinct;
  for (const Case& problem : regions) {
    jit::Source source = jit::source_of(problem);
    if (!problem.services->plans.contains(source.kernel))
      distinct.emplace(source.kernel, std::move(source));
  }
  if (distinct.size() < 2) return;
  std::vector<std::pair<const jit::Source*, std::string>> compiled;
  compiled.reserve(distinct.size());
  for (const auto& entry : distinct) compiled.emplace_back(&entry.second, "");
  detail::KernelServices& services = *regions[0].services;
  // Whatever fails here fails again when its kernel is prepared, and is reported there.
  const auto unless_it_fails = [](const auto& work) {
    try {
      work();
    } catch (const std::exception&) {
      return;
    }
  };
  constexpr std::int64_t operations = 1 << 28;
  services.pool.for_ranges(
      std::ssize(compiled), operations, [&](std::int64_t begin, std::int64_t end, int /*worker*/) {
        for (auto& [source, code] : std::span(compiled).subspan(begin, end - begin)) {
          unless_it_fails([&, source = source, &code = code] {
            code = jit::compile(source->whole(), regions[0].gpu->compute_capability, services.disk);
          });
        }
      });
  // Only this thread has the device's context.
  for (const auto& entry : compiled) {
    if (entry.second.empty()) continue;
    unless_it_fails([&] {
      services.library_plan<jit::Module>(entry.first->kernel, [&] {
        return std::make_shared<const jit::Module>(entry.second, entry.first->name);
      });
    });
  }
}
