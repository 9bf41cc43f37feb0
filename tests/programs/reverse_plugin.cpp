// An op for the tests of `opsrunner --plugin`.
#include <algorithm>

#include "runner/runner.h"

extern "C" RUNNER_API void opsrunner_register(runner::Context& context) {
  using namespace runner;
  context.register_op(
      {.name = "acme.reverse", .inputs = {"input"}, .infer = [](const Inference& node) {
         node.require_dtype(0, {DType::f32});
         return std::vector{node.input(0)};
       }});
  context.register_kernel({.name = "acme.reverse_cpu",
                           .op = "acme.reverse",
                           .backend = Backend::cpu,
                           .launch = [](const Arguments& arguments, Stream /*stream*/) {
                             const auto* input = arguments.input<float>(0);
                             std::reverse_copy(input, input + arguments.problem.inputs[0].numel(),
                                               arguments.output<float>(0));
                           }});
}
