#pragma once

#include <gmock/gmock.h>

#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "runner/runner.h"
#include "src/base/format.h"
#include "src/device/gpu.h"
#include "support/support.h"

namespace runner::test {

using Floats = std::vector<float>;
using testing::ElementsAre;
using testing::HasSubstr;

inline Tensor random(const Context& context, DType dtype, const Shape& shape, std::uint64_t seed,
                     float deviation = 1) {
  const Tensor host = Tensor::host(dtype, shape);
  random_fill(host, seed, {.deviation = deviation});
  return context.to_device(host);
}

inline Tensor floats(const Context& context, const Floats& values) {
  return context.to_device(Tensor::from({std::ssize(values)}, values));
}

inline std::string bits_of(const Tensor& tensor) {
  const Tensor host = tensor.cpu();
  return {static_cast<const char*>(host.data()), host.bytes()};
}

/// The values of a contiguous tensor, at an address one element further on.
inline Tensor shifted(const Context& context, const Tensor& tensor) {
  Tensor result = context.empty(tensor.dtype(), {tensor.numel() + 1})
                      .view(tensor.desc(), size_of(tensor.dtype()));
  copy(result, tensor);
  context.synchronize();
  return result;
}

inline Bindings bindings_for(const OpsRunner& runner, const Plan& plan, TensorList inputs,
                             TensorList states = {}) {
  return {std::move(inputs), std::move(states), plan.allocate_outputs(),
          runner.context().allocate(plan.workspace_bytes())};
}

inline std::vector<std::string> paths_of(const Plan& plan) {
  std::vector<std::string> paths;
  for (const KernelNodeInfo& node : plan.kernels()) paths.push_back(node.path);
  return paths;
}

/// x [batch, tokens, 128] through `layers` transformer layers, named layer.0 and so on.
/// `planted`, if given, follows layer 7 as the node layer.7/planted.
inline Graph transformer(int layers, DType dtype = DType::bf16,
                         const std::optional<Op>& planted = {}) {
  const Context host({.device = Device::cpu()});
  Graph layer("layer");
  std::uint64_t seed = 0;
  const auto linear = [&](const Value& input, const std::string& name, int rows, int columns) {
    const Value weight =
        layer.constant(name + ".weight", random(host, dtype, {rows, columns}, ++seed, 0.05F));
    return layer.add(ops::Linear{}, {input, weight}, name);
  };
  const Value x = layer.input("x", dtype, {"b", "t", 128});
  Value qkv = linear(layer.add(ops::RmsNorm{}, {x}, "norm"), "qkv", 256, 128);
  qkv = layer.add(ops::Transpose{1, 2}, {layer.add(ops::Reshape{{"b", "t", 4, 64}}, {qkv})});
  const auto parts = layer.add(ops::Split{{2, 1, 1}, 1}, {qkv}, "split", {"q", "k", "v"});
  Value mixed =
      layer.add(ops::Attention{.is_causal = true}, {parts[0], parts[1], parts[2]}, "attention");
  mixed = layer.add(ops::Reshape{x.shape()}, {layer.add(ops::Transpose{1, 2}, {mixed})});
  const Value middle = layer.add(ops::Add{}, {x, linear(mixed, "out", 128, 128)});
  const Value hidden = layer.add(ops::Gelu{}, {linear(middle, "up", 512, 128)}, "act");
  layer.output("y", layer.add(ops::Add{}, {middle, linear(hidden, "down", 128, 512)}));

  Graph graph("transformer");
  Value value = graph.input("x", dtype, {"batch", "tokens", 128});
  for (int i = 0; i < layers; ++i) {
    value = graph.call(layer, {value}, text("layer.{}", i))[0];
    if (planted && i == 7) value = graph.add(*planted, {value}, "layer.7/planted");
  }
  graph.output("y", value);
  return graph;
}

/// Adds 1 to the state "count" [n], and outputs it as it was before.
inline Graph counter() {
  Graph graph("counter");
  const Value count = graph.state("count", DType::f32, {"n"});
  graph.add(ops::Copy{}, {count, graph.add(ops::Add{}, {count, 1})}, "store");
  graph.output("before", count);
  return graph;
}

/// Sends attention and products to NVIDIA's libraries, whose handles threads and captures must
/// share, even where our own kernels would be chosen.
inline std::vector<Force> through_libraries(Device device) {
  if (!device.is_cuda() || !build_info().cudnn) return {};
  return {{"attention", "cudnn.attention"}, {"linear", "cublaslt.matmul"}};
}

/// Takes its memory from another context, and keeps account of it.
struct TestAllocator : Allocator {
  explicit TestAllocator(Device device) : source({.device = device}) {}
  void* allocate(std::size_t bytes) override {
    if (countdown-- == 0) return nullptr;
    const Tensor memory = source.allocate(bytes);
    ++allocations;
    return held.emplace(memory.data(), memory).first->first;
  }
  void release(void* data, std::size_t /*bytes*/) noexcept override { held.erase(data); }

  Context source;
  std::map<void*, Tensor> held;
  std::size_t allocations = 0;
  std::int64_t countdown = -1;  ///< It refuses once, after this many.
};

/// What a context logs.
class Messages {
 public:
  [[nodiscard]] auto callback() const {
    return [lines = lines_](LogLevel, std::string_view line) { lines->emplace_back(line); };
  }
  [[nodiscard]] const std::vector<std::string>& lines() const { return *lines_; }

 private:
  std::shared_ptr<std::vector<std::string>> lines_ = std::make_shared<std::vector<std::string>>();
};

/// Sets an environment variable for its own life.
class Variable {
 public:
  Variable(const char* name, const std::string& value) : name_(name) {
    setenv(name, value.c_str(), 1);
  }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { unsetenv(name_); }

 private:
  const char* name_;
};

/// The op "acme.same", which gives its input.
inline OpDef same_op() {
  return {.name = "acme.same", .inputs = {"input"}, .infer = [](const Inference& node) {
            return std::vector{node.input(0)};
          }};
}

inline void copy_bytes(const Arguments& arguments, void* to, const void* from, std::size_t bytes,
                       Stream stream) {
  arguments.problem.gpu != nullptr ? gpu::copy(to, from, bytes, stream)
                                   : static_cast<void>(std::memcpy(to, from, bytes));
}

inline KernelDef same_kernel(Device device, std::string name = "acme.copy") {
  return {.name = std::move(name),
          .op = "acme.same",
          .backend = device.backend,
          .launch = [](const Arguments& arguments, Stream stream) {
            copy_bytes(arguments, arguments.outputs[0], arguments.inputs[0],
                       arguments.problem.inputs[0].bytes(), stream);
          }};
}

/// x [n] through acme.same twice, so that there is one intermediate.
inline Graph same_twice() {
  Graph graph("twice");
  const Value first = graph.add(Op("acme.same"), {graph.input("x", DType::f32, {"n"})}, "first");
  graph.output("y", graph.add(Op("acme.same"), {first}, "second"));
  return graph;
}

}  // namespace runner::test
