// A million executes over 20,000 shapes, with the memory in use printed along the way. It fails if
// that has grown since the first tenth, or if a result has changed.
//
//     opsrunner_soak_bench [cpu|cuda]
#include <malloc.h>

#include <iostream>

#include "measure/gpu_memory.h"
#include "measure/timing.h"
#include "runner/runner.h"
#include "src/base/format.h"

namespace runner {
namespace {

constexpr std::int64_t batches = 200;
constexpr std::int64_t lengths = 100;
constexpr int executes_each = 50;
/// Less than the smallest allocation for each shape.
constexpr std::size_t host_allowance = 125 << 10;

struct Memory {
  std::size_t host = 0;
  std::size_t gpu = 0;
};

Memory memory_in_use(Device device) {
  // This first, since its own first call allocates.
  const std::size_t gpu = tools::gpu_bytes_in_use(device);
  const auto heap = mallinfo2();
  return {heap.uordblks + heap.hblkhd, gpu};
}

/// On a GPU, every shape goes through a norm, products, attention and a chain. The CPU, which is
/// slow, computes on one token of it and the sum of one column.
Graph block(const Context& context) {
  constexpr std::int64_t width = 64;
  const Tensor weight = context.empty(DType::f16, {width, width});
  random_fill(weight, 1, {.deviation = 0.1F});
  Graph graph("soak");
  Value x = graph.input("x", DType::f16, {"batch", 1, "tokens", width});
  if (!context.device().is_cuda()) {
    const Value sum = graph.add(ops::Sum{}, {graph.add(ops::Narrow{3, 0, 1}, {x})});
    for (const std::int64_t axis : {0, 2}) x = graph.add(ops::Narrow{axis, -1, 1}, {x});
    x = graph.add(ops::Add{}, {x, sum});
  }
  const Value matrix = graph.constant("weight", weight);
  Value y = graph.add(ops::Linear{}, {graph.add(ops::RmsNorm{}, {x}), matrix});
  y = graph.add(ops::Attention{.is_causal = true}, {y, y, y});
  y = graph.add(ops::Add{}, {graph.add(ops::Linear{}, {y, matrix}), x});
  graph.output("y", graph.add(ops::Tanh{}, {graph.add(ops::Mul{}, {y, 0.5})}));
  return graph;
}

bool soak(Device device) {
  const Context context({.device = device, .cache_local = 256, .cache_global = 1024});
  const OpsRunner runner(context, block(context));
  const Tensor workspace =
      context.allocate(runner.prepare({{"batch", {1, batches}}, {"tokens", {1, lengths}}}));
  const Tensor input = context.empty(DType::f16, {batches, 1, lengths, 64});
  const Tensor output = context.empty(input.desc());
  random_fill(input, 2);
  const auto stream = context.create_stream();
  const auto visit = [&](std::int64_t shape) {
    const Plan plan =
        runner.setup_for({{"batch", 1 + shape % batches}, {"tokens", 1 + shape / batches}});
    const Bindings bindings{
        {input.view(plan.inputs()[0])}, {}, {output.view(plan.outputs()[0])}, workspace};
    for (int i = 1; i < executes_each; ++i) runner.execute(plan, bindings, stream.get());
    runner.execute(plan, bindings, stream.get()).check();
    return bindings.outputs[0];
  };

  constexpr std::int64_t shapes = batches * lengths;
  constexpr std::int64_t witness = shapes / 7;
  const std::vector<float> first = visit(witness).to_vector<float>();
  const tools::Stopwatch watch;
  Memory warm;
  bool sound = true;
  std::cout << "  shapes  executes  seconds  host, KiB  GPU, KiB\n";
  for (std::int64_t done = 1; done <= shapes; ++done) {
    // 7919 is prime, so this meets every shape, and each size from the start.
    visit(done * 7919 % shapes);
    if (done % (shapes / 10) != 0) continue;
    if (visit(witness).to_vector<float>() != first) fail(Code::internal, "a result has changed");
    const Memory now = memory_in_use(device);
    if (done == shapes / 10) warm = now;
    sound = sound && now.host <= warm.host + host_allowance && now.gpu <= warm.gpu;
    std::cout << text("{:8}{:10}{:9.1f}{:11}{:10}\n", done, done * executes_each, watch.seconds(),
                      now.host >> 10U, now.gpu >> 10U)
              << std::flush;
  }
  const Statistics counts = context.statistics();
  const std::uint64_t evictions = std::min({counts.plans.evictions, counts.local.evictions,
                                            counts.global.evictions, counts.prepared.evictions});
  if (evictions < shapes / 2) fail(Code::limit, "a cache saw only {} evictions", evictions);
  std::cout << text("Each cache evicted at least {} entries.\n", evictions);
  std::cout << (sound ? "Memory stayed flat.\n" : "Memory grew.\n");
  return sound;
}

}  // namespace
}  // namespace runner

int main(int count, char** words) try {
  return runner::soak(runner::Device::parse(count > 1 ? words[1] : "best")) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
