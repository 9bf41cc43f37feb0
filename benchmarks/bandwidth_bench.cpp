// Times what memory should bound, on a GPU: chains of elementwise ops, fused and apart, and the
// general ops. Usage: opsrunner_bandwidth_bench [chains|general]
#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <iostream>

#include "runner/runner.h"
#include "src/base/format.h"

namespace runner {
namespace {

using enum DType;
using Clock = std::chrono::steady_clock;

/// Builds a graph with one result.
struct Sketch {
  Value input(DType dtype, Dims shape) {
    return graph.input(text("x{}", graph.inputs().size()), dtype, std::move(shape));
  }
  Value operator()(const Op& op, const std::vector<Operand>& inputs, std::size_t outputs = 1) {
    return graph.add(op, inputs, "", std::vector<std::string>(outputs))[0];
  }

  Graph graph;
};

using Draw = std::function<Value(Sketch&)>;

struct Timing {
  double setup_ms = 0;
  double microseconds = 0;
  std::size_t kernels = 0;
  std::size_t bytes = 0;  ///< The least that its kernels must move.
};

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

Timing measure(const Context& context, const Draw& draw) {
  Sketch sketch;
  sketch.graph.output("y", draw(sketch));
  const OpsRunner runner(context, sketch.graph);
  const auto start = Clock::now();
  const Plan plan = runner.setup_for({});
  Timing timing{.setup_ms = milliseconds_since(start), .kernels = plan.kernels().size()};
  for (const KernelNodeInfo& kernel : plan.kernels()) timing.bytes += kernel.bytes;

  const Execution execution = plan.bind({.inputs = runner.random_tensors(plan, 1),
                                         .outputs = plan.allocate_outputs(),
                                         .workspace = context.allocate(plan.workspace_bytes())});
  const auto stream = context.create_stream();
  const auto each_of = [&](int launches) {
    const auto begun = Clock::now();
    for (int i = 0; i < launches; ++i) execution.launch(stream.get());
    execution.check();
    return milliseconds_since(begun) / launches;
  };
  const int launches = std::clamp(static_cast<int>(5 / std::min(each_of(1), each_of(1))), 1, 200);
  std::array<double, 5> times{};
  for (double& time : times) time = each_of(launches);
  std::ranges::sort(times);
  timing.microseconds = 1e3 * times[times.size() / 2];
  return timing;
}

double gigabytes_a_second(const Timing& timing) {
  return 1e-3 * static_cast<double>(timing.bytes) / timing.microseconds;
}

void time_chains() {
  const Context fused({.device = Device::cuda()});
  const Context apart({.device = Device::cuda(), .fuse = false});
  const auto row = [&](std::string_view name, const Draw& draw) {
    const Timing own = measure(fused, draw);
    const Timing other = measure(apart, draw);
    std::cout << text("{:44} {:8.1f} {:6.0f} {:8.1f} {:7} {:8.0f}\n", name, own.microseconds,
                      gigabytes_a_second(own), other.microseconds, other.kernels, own.setup_ms);
  };
  std::cout << text("{:44} fused us   GB/s apart us kernels setup ms\n", "chain");
  const Dims big{8192, 8192};
  for (const DType dtype : {bf16, f32}) {
    row(text("a * b + c, {}", dtype), [&](Sketch& s) {
      return s(ops::Add{},
               {s(ops::Mul{}, {s.input(dtype, big), s.input(dtype, big)}), s.input(dtype, big)});
    });
    row(text("30 tanh(x / 30), {}", dtype), [&](Sketch& s) {
      return s(ops::Mul{}, {s(ops::Tanh{}, {s(ops::Div{}, {s.input(dtype, big), 30})}), 30});
    });
  }
  row("where(mask, x / 8, -inf), f16", [&](Sketch& s) {
    return s(ops::Where{}, {s.input(boolean, {2048, 2048}),
                            s(ops::Mul{}, {s.input(f16, {16, 2048, 2048}), 0.125}), -HUGE_VAL});
  });
  row("i8(clamp(round(x * row))), bf16", [&](Sketch& s) {
    const Value scaled = s(ops::Mul{}, {s.input(bf16, big), s.input(bf16, {8192})});
    return s(ops::Cast{i8}, {s(ops::Clamp{}, {s(ops::Round{}, {scaled}), -127, 127})});
  });
  const auto by_channel = [](Sketch& s, const Value& x) {
    const Dims channels{x.dim(1), 1, 1};
    const Value scaled = s(ops::Mul{}, {x, s.input(f16, channels)});
    return s(ops::Relu{}, {s(ops::Add{}, {scaled, s.input(f16, channels)})});
  };
  row("relu(x * a + b) by channel, 56x56, f16",
      [&](Sketch& s) { return by_channel(s, s.input(f16, {64, 256, 56, 56})); });
  row("the same, 7x7", [&](Sketch& s) { return by_channel(s, s.input(f16, {512, 2048, 7, 7})); });
  row("the same, 56x56, channels last", [&](Sketch& s) {
    const Value x = s(ops::Permute{{0, 3, 1, 2}}, {s.input(f16, {64, 56, 56, 256})});
    return s(ops::Permute{{0, 2, 3, 1}}, {by_channel(s, x)});
  });
  row("relu(a + transposed b), bf16", [&](Sketch& s) {
    return s(ops::Relu{},
             {s(ops::Add{}, {s.input(bf16, big), s(ops::Transpose{}, {s.input(bf16, big)})})});
  });
  row("a * b + c of 4,096 elements, bf16", [&](Sketch& s) {
    return s(ops::Add{}, {s(ops::Mul{}, {s.input(bf16, {4096}), s.input(bf16, {4096})}),
                          s.input(bf16, {4096})});
  });
}

void time_general_ops() {
  const Context context({.device = Device::cuda()});
  const auto row = [&](const Op& op, const std::vector<ValueType>& types, std::size_t outputs = 1) {
    const Timing timing = measure(context, [&](Sketch& s) {
      std::vector<Operand> inputs;
      inputs.reserve(types.size());
      for (const ValueType& type : types) inputs.emplace_back(s.input(type.dtype, type.shape));
      return s(op, inputs, outputs);
    });
    std::cout << text("{:40} {:52} {:9.1f} {:6.0f}\n", op, join(types), timing.microseconds,
                      gigabytes_a_second(timing));
  };
  std::cout << text("{:40} {:52}        us   GB/s\n", "op", "operands");
  const Dims big{8192, 4096};
  row(ops::Lt{}, {{bf16, big}, {bf16, big}});
  row(ops::Add{}, {{i32, big}, {i32, big}});
  row(ops::Where{}, {{boolean, big}, {bf16, big}, {bf16, big}});
  row(ops::Gather{1}, {{bf16, big}, {i64, big}});
  row(ops::IndexSelect{0}, {{bf16, big}, {i64, {8192}}});
  row(ops::Scatter{1}, {{bf16, big}, {i64, {8192, 1}}, {bf16, {8192, 1}}});
  row(ops::Concat{1}, {{bf16, big}, {bf16, big}});
  for (const std::int64_t dim : {0, 1}) {
    row(ops::Sum{{{dim}}}, {{bf16, big}});
    row(ops::Cumsum{dim}, {{f32, big}});
  }
  row(ops::Sum{}, {{bf16, big}});
  for (const Dims& shape : {Dims{1, 128256}, Dims{32, 128256}, Dims{65536, 64}}) {
    row(ops::Cumsum{}, {{f32, shape}});
    row(ops::Sort{}, {{f32, shape}}, 2);
    row(ops::Topk{.k = 8}, {{f32, shape}}, 2);
  }
}

}  // namespace
}  // namespace runner

int main(int count, char** words) {
  const std::string_view which = count > 1 ? words[1] : "";
  if (count > 2 || (count == 2 && which != "chains" && which != "general")) {
    std::cerr << "usage: opsrunner_bandwidth_bench [chains|general]\n";
    return 2;
  }
  try {
    if (which != "general") runner::time_chains();
    if (which != "chains") runner::time_general_ops();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
