// A `silu` for f32 on the CPU that is a little wrong on purpose, for docs/guides/debugging.md.
#include <algorithm>

#include "runner/runner.h"

extern "C" RUNNER_API void opsrunner_register(runner::Context& context) {
  using namespace runner;
  const auto launch = [](const Arguments& arguments, Stream /*stream*/) {
    if (arguments.problem.inputs[0].dtype != DType::f32) throw Error(Code::dtype, "it takes f32");
    const auto* input = arguments.input<float>(0);
    std::transform(input, input + arguments.problem.inputs[0].numel(), arguments.output<float>(0),
                   [](float x) { return x * std::clamp(0.5F + x / 5, 0.F, 1.F); });
  };
  context.register_kernel(
      {.name = "acme.rough_silu", .op = "silu", .backend = Backend::cpu, .launch = launch});
}
