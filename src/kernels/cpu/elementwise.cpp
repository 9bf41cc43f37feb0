#include <array>
#include <atomic>
#include <functional>

#include "src/base/elements.h"
#include "src/base/loop.h"
#include "src/kernels/common/parameters.h"
#include "src/kernels/common/standalone_math.h"
#include "src/kernels/services.h"

namespace runner::cpu {
namespace {

using Run = std::function<void(const Arguments&)>;

template <class Number, class Function>
void apply(const Arguments& arguments, const Function& function) {
  const Case& problem = arguments.problem;
  const auto operands = math::operands_of(problem);
  const TensorDesc& output = problem.outputs[0];
  const Loop<3> loop =
      broadcast_loop<3>({&output, &problem.inputs[operands[0]], &problem.inputs[operands[1]]});
  // The workers must not report faults concurrently.
  [[maybe_unused]] std::atomic_flag has_faulted;

  problem.services->pool.for_ranges(loop.count, 4, [&](std::int64_t at, std::int64_t end, int) {
    constexpr std::int64_t chunk = 256;
    std::array<std::array<Number, chunk>, 2> values;
    for (std::int64_t count = 0; at < end; at += count) {
      count = std::min({chunk, end - at, loop.inner_size() - at % loop.inner_size()});
      const auto offsets = loop.offsets(at);
      for (std::size_t i = 0; i < 2; ++i) {
        load_elements(arguments.inputs[operands[i]], problem.inputs[operands[i]].dtype,
                      offsets[i + 1], loop.inner_strides()[i + 1], count, values[i].data());
      }
      if constexpr (math::CanFault<Function, Number>) {
        for (std::int64_t i = 0; i < count; ++i) {
          if (Function::is_fault(values[0][i], values[1][i]) && !has_faulted.test_and_set())
            arguments.fault.report(Function::reported(values[0][i], values[1][i]));
        }
      }
      for (std::int64_t i = 0; i < count; ++i) values[0][i] = function(values[0][i], values[1][i]);
      store_elements(arguments.outputs[0], output.dtype, offsets[0], loop.inner_strides()[0], count,
                     values[0].data());
    }
  });
}

template <class Function>
Run runner_for(const Case& problem, Function function) {
  if constexpr (math::TakesIntegers<Function>) {
    if (math::is_all_integers(problem)) {
      return [function](const Arguments& arguments) { apply<math::Int>(arguments, function); };
    }
  }
  return [function](const Arguments& arguments) { apply<float>(arguments, function); };
}

}  // namespace

void add_elementwise_kernels(KernelDefs& defs) {
  math::for_all_elementwise_ops([&](std::string_view op, auto pick) {
    const auto prepare = [pick](const Case& problem, const Choice&) {
      return Prepared::of(
          pick(problem, [&](auto function) { return runner_for(problem, function); }));
    };
    defs.push_back(
        {.name = "cpu.elementwise",
         .op = std::string(op),
         .backend = Backend::cpu,
         .priority = 0,
         .supports = any_strides,
         .prepare = prepare,
         .launch = [](const Arguments& arguments, Stream) { arguments.data<Run>()(arguments); },
         .describe_fault = math::describe_elementwise_fault,
         .in_place = true});
  });
}

}  // namespace runner::cpu
