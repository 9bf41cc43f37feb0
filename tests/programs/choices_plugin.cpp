// Gives `neg` on the CPU several equally fast choices, so that tuning has to pick by chance.
#include <algorithm>
#include <functional>

#include "runner/runner.h"

extern "C" RUNNER_API void opsrunner_register(runner::Context& context) {
  using namespace runner;
  context.register_kernel(
      {.name = "acme.neg",
       .op = "neg",
       .backend = Backend::cpu,
       .choices = [](const Case&,
                     std::size_t) { return std::vector<Choice>{{"a"}, {"b"}, {"c"}, {"d"}}; },
       .launch =
           [](const Arguments& arguments, Stream /*stream*/) {
             const auto* input = arguments.input<float>(0);
             std::transform(input, input + arguments.problem.inputs[0].numel(),
                            arguments.output<float>(0), std::negate());
           }});
}
