// A host with a logger of the very name that the library gives its own, and silenced meanwhile.
#include <runner/runner.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

int main() try {
  using namespace runner;
  spdlog::set_default_logger(spdlog::stderr_logger_mt("opsrunner"));
  spdlog::set_pattern("host: %v");
  spdlog::info("before");

  spdlog::set_level(spdlog::level::off);
  {
    const Context context({.device = Device::cpu(), .force = {{"nowhere", "nothing"}}});
    Graph graph;
    graph.output("y", graph.add(ops::Neg{}, {graph.input("x", DType::f32, {1})}));
    static_cast<void>(OpsRunner(context, graph).run({Tensor::from<float>({1}, {1})}));
  }
  spdlog::set_level(spdlog::level::info);

  spdlog::info("after");
  return 0;
} catch (const std::exception&) {
  return 1;
}
