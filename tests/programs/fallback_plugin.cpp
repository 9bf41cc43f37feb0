// Gives `neg` on the CPU a kernel for even sizes, and a fallback for the rest.
#include <algorithm>
#include <functional>

#include "runner/runner.h"

extern "C" RUNNER_API void opsrunner_register(runner::Context& context) {
  using namespace runner;
  const auto launch = [](const Arguments& arguments, Stream /*stream*/) {
    const auto* input = arguments.input<float>(0);
    std::transform(input, input + arguments.problem.inputs[0].numel(), arguments.output<float>(0),
                   std::negate());
  };
  const auto supports = [](const Case& problem) {
    return problem.inputs[0].numel() % 2 == 0 ? Support::yes() : Support::no("the size is odd");
  };
  context.register_kernel({.name = "acme.pairs",
                           .op = "neg",
                           .backend = Backend::cpu,
                           .priority = 101,
                           .supports = supports,
                           .launch = launch});
  context.register_kernel({.name = "acme.slow",
                           .op = "neg",
                           .backend = Backend::cpu,
                           .launch = launch,
                           .fallback = true});
}
