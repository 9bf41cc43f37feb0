#include <cmath>
#include <map>

#include "runner/ops.h"
#include "runner/ops/nn.h"
#include "runner/ops/quantized.h"
#include "runner/ops_runner.h"
#include "src/base/loop.h"
#include "src/base/masks.h"
#include "src/device/comparison.h"
#include "src/ops/fused/experts.h"
#include "src/ops/fused/private_ops.h"
#include "src/ops/fused/region.h"
#include "src/ops/op_params.h"
#include "src/runner/probes/builtin.h"

namespace runner {
namespace {

/// One element may err this many times more than the whole tensor.
constexpr double element_allowance = 10;

/// A contiguous CPU tensor that shares no memory with `tensor`.
Tensor private_copy(const Tensor& tensor) {
  Tensor values = tensor.cpu();
  if (values.data() != tensor.data()) return values;
  Tensor own = Tensor::host(tensor.dtype(), tensor.shape());
  copy(own, values);
  return own;
}

/// What is wrong with `actual`, or nothing.
template <class Number>
std::string compare_as(const Tensor& actual, const Tensor& expected, double tolerance) {
  std::vector<Number> got = actual.to_vector<Number>();
  std::vector<Number> wanted = expected.cpu(actual.dtype()).to_vector<Number>();
  for (std::size_t i = 0; std::is_floating_point_v<Number> && i < got.size(); ++i) {
    if (both_blank(got[i], wanted[i])) got[i] = wanted[i] = 0;
  }
  const auto gap = [&](std::size_t i) -> double {
    if (got[i] == wanted[i]) return 0;
    const double difference =
        std::abs(static_cast<double>(got[i]) - static_cast<double>(wanted[i]));
    return std::isnan(difference) || std::is_integral_v<Number> ? HUGE_VAL : difference;
  };
  const auto size = [&](std::size_t i) {
    return std::isfinite(wanted[i]) ? std::abs(static_cast<double>(wanted[i])) : 0;
  };
  double squares = 0;
  double gaps = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    squares += size(i) * size(i);
    gaps += gap(i) * gap(i);
  }
  if (gaps == 0) return "";
  const double typical = std::sqrt(squares / static_cast<double>(got.size()));
  const auto excess = [&](std::size_t i) {
    return gap(i) == 0 ? 0 : gap(i) / std::max(size(i), typical);
  };
  std::size_t worst = 0;
  for (std::size_t i = 0; i < got.size(); ++i) worst = excess(i) > excess(worst) ? i : worst;
  const double error = std::sqrt(gaps / squares);
  if (error <= tolerance && excess(worst) <= element_allowance * tolerance) return "";
  const Shape index = index_at(actual.shape(), axes_by_stride({actual.dtype(), actual.shape()}),
                               static_cast<std::int64_t>(worst));
  return text("by {:.2g} (tolerance {:g}); at {} it is {}, and should be {}", error, tolerance,
              index, got[worst], wanted[worst]);
}

class VerifyProbe : public Observer {
 public:
  explicit VerifyProbe(const Watched& watched)
      : watched_(watched),
        reference_(detail::ContextState::reference_for(*watched.plan.program->graph.registry)) {}

  [[nodiscard]] std::string_view name() const override { return "VERIFY"; }

  void before(const NodeEvent& event) override {
    inputs_.clear();
    if (!has_reference(event)) return;
    watched_.wait(event, "before");
    for (const NamedTensor& input : event.inputs) inputs_.push_back(private_copy(input.tensor));
  }

  void after(const NodeEvent& event) override {
    if (!has_reference(event)) return;
    watched_.wait(event, "while running");
    const KernelNode& node = watched_.plan.nodes[event.index];
    try {
      const std::string problem = difference(event, false);
      if (problem.empty()) return;
      if (!quantizes_input(*node.source)) throw Error(Code::probe, problem);
      // A fused kernel may or may not round its input to fp8.
      if (const std::string rounded = difference(event, true); !rounded.empty())
        fail(Code::probe, "{}; and with the input rounded to fp8, {}", problem, rounded);
    } catch (const Error& error) {
      // A bad index, which `check()` reports.
      if (error.code() == Code::data) return;
      if (error.code() != Code::unsupported) throw;
      watched_.context().log.warn_once(text("VERIFY skips a node: {}", error.what()));
    }
  }

 private:
  static bool quantizes_input(const FlatNode& source) {
    return !source.parts.empty() && std::ranges::any_of(source.leaves(), [](const FlatNode* part) {
      return part->op.name == ops::Quantize::name;
    });
  }

  /// Words for the first result that is too far from the reference, if there is one.
  [[nodiscard]] std::string difference(const NodeEvent& event, bool in_fp8) const {
    const KernelNode& node = watched_.plan.nodes[event.index];
    const TensorList expected =
        node.copied_input ? TensorList(inputs_) : recompute(*node.source, in_fp8);
    for (std::size_t i = 0; i < event.outputs.size(); ++i) {
      const auto& [name, actual] = event.outputs.begin()[i];
      // Experts whose scores are nearly equal may swap places. Their shares are still compared.
      if (node.source->op.name == ops::Router::name && !is_floating(actual.dtype())) continue;
      const double tolerance = kernel_tolerance(actual.dtype(), node.kernel->problem.tf32);
      const std::string problem = is_floating(actual.dtype())
                                      ? compare_as<float>(actual, expected[i], tolerance)
                                      : compare_as<std::int64_t>(actual, expected[i], 0);
      if (!problem.empty())
        return text("'{}' ({}) differs from the CPU reference {}", name, actual.desc(), problem);
    }
    return "";
  }

  /// False for a collective; and, with one warning, for a user's op whose CPU kernel is absent or
  /// is the one that runs.
  [[nodiscard]] bool has_reference(const NodeEvent& event) const {
    const auto registry = detail::ContextState::of(reference_).registry();
    const OpEntry& entry = registry->entries().at(event.node.op.name);
    if (entry.def.collective) return false;
    const bool itself =
        !watched_.on_gpu() && !entry.kernels.empty() && entry.kernels[0]->name == event.node.kernel;
    if (!itself && (entry.is_private || !entry.kernels.empty())) return true;
    if (entry.kernels.empty() || entry.user_stamp != 0) {
      watched_.context().log.warn_once(
          text("VERIFY skips {}: it has no other kernel on the CPU", entry.def.name));
    }
    return false;
  }

  /// The node's ops as a graph of their own. The parts of a fused one run in f32, since its kernel
  /// does not round between them either, unless that is generated or a router. `in_fp8` says
  /// whether it has rounded the input of its fp8 weights.
  [[nodiscard]] TensorList recompute(const FlatNode& source, bool in_fp8) const {
    const FlatGraph& flat = watched_.plan.program->graph;
    const std::vector<std::size_t>& writes = source.entry->def.writes;
    const bool rounds = source.parts.empty() || source.op.name == ops::Chain::name ||
                        source.op.name == ops::RowRegion::name ||
                        source.op.name == ops::Router::name;
    Graph graph("reference", reference_);
    std::map<ValueId, Operand> values{{no_value, {}}};
    TensorList inputs;
    TensorList states;
    auto tensor = inputs_.begin();
    for (std::size_t i = 0; i < source.inputs.size(); ++i) {
      const ValueId id = source.inputs[i];
      if (id == no_value) continue;
      const bool is_half = tensor->dtype() == DType::f16 || tensor->dtype() == DType::bf16;
      const Tensor own = rounds || !is_half ? *tensor : tensor->cpu(DType::f32);
      ++tensor;
      const bool written = std::find(writes.begin(), writes.end(), i) != writes.end();
      if (flat.values[id].is_number) {
        values[id] = own.dtype() == DType::f32   ? Operand(own.to_vector<float>()[0])
                     : own.dtype() == DType::i64 ? Operand(own.to_vector<std::int64_t>()[0])
                                                 : Operand(own.to_vector<std::int64_t>()[0] != 0);
      } else if (written) {
        values[id] = graph.state(text("operand {}", i), own.dtype(), to_dims(own.shape()));
        states.push_back(own);
      } else {
        values.emplace(id, graph.input(text("operand {}", i), own.dtype(), to_dims(own.shape())));
        inputs.push_back(own);
      }
    }
    for (const FlatNode* leaf : source.leaves()) {
      const FlatNode& part = *leaf;
      std::vector<Operand> operands;
      operands.reserve(part.inputs.size());
      for (const ValueId id : part.inputs) operands.push_back(values.at(id));
      if (!rounds && part.op.name == ops::Quantize::name) {
        if (!in_fp8) {
          for (const ValueId id : part.outputs) values[id] = operands[0];
          continue;
        }
        operands[0] = graph.add(ops::Cast{flat.values[part.inputs[0]].type.dtype}, {operands[0]});
      }
      if (!rounds && part.op.name == ops::ScaledLinear::name) {
        operands.resize(5);
        const Operand input =
            in_fp8 ? graph.add(ops::Dequantize{}, {operands[0], operands[2]}) : operands[0];
        const Value weight = graph.add(ops::Dequantize{}, {operands[1], operands[3]});
        values[part.outputs[0]] = graph.add(ops::Linear{}, {input, weight, operands[4]});
        continue;
      }
      const auto results = graph.add(bind_params(part.op, watched_.plan.signature.dims), operands,
                                     "", std::vector<std::string>(part.outputs.size()));
      for (std::size_t i = 0; i < results.size(); ++i) values[part.outputs[i]] = results[i];
    }
    for (const ValueId id : source.outputs)
      graph.output(std::to_string(id), std::get<Value>(values.at(id).held));
    return OpsRunner(reference_, graph).run(inputs, states);
  }

  const Watched& watched_;
  Context reference_;
  std::vector<Tensor> inputs_;
};

}  // namespace

std::unique_ptr<Observer> make_verify_probe(const Watched& watched) {
  return std::make_unique<VerifyProbe>(watched);
}

}  // namespace runner
