#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "runner/ops/elementwise.h"
#include "runner/ops/math.h"
#include "runner/ops/rounding.h"
#include "runner/ops/transcendental.h"
#include "src/ops/fused/chain.h"
#include "src/ops/fused/private_ops.h"
#include "src/passes/fuse/fuser.h"
#include "src/passes/passes.h"

namespace runner {
namespace {

/// All of a chain's inputs are live at once, so a long sum must not gather them all.
constexpr std::size_t most_tensors = 8;

enum class Nature : std::uint8_t {
  plain,
  jumps,    ///< The least change in an operand may change the result by much.
  costly,   ///< Many instructions, whose last bits differ between the backends.
  divides,  ///< It jumps, and takes many instructions, but is exact.
};

template <class... T>
bool is_one_of(const Op& op) {
  return ((op.name == T::name) || ...);
}

std::optional<Nature> nature_of(const Op& op) {
  using namespace ops;
  if (is_one_of<Add, Sub, Mul, Maximum, Minimum, Neg, Relu, Abs, Where, Clamp>(op))
    return Nature::plain;
  if (is_one_of<Cast, Sign, Floor, Ceil, Round, Trunc, Eq, Ne, Lt, Le, Gt, Ge, LogicalAnd,
                LogicalOr, LogicalNot>(op)) {
    return Nature::jumps;
  }
  if (is_one_of<Div, Pow, Gelu, Silu, Sigmoid, Tanh, Exp, Log, Sqrt, Rsqrt, Reciprocal, Sin, Cos,
                Erf, Exp2, Expm1, Log2, Log10, Log1p, Tan, Sinh, Cosh, Atanh, Gated>(op)) {
    return Nature::costly;
  }
  return is_one_of<FloorDivide, TruncDivide, Remainder, Fmod>(op) ? std::optional(Nature::divides)
                                                                  : std::nullopt;
}

/// A chain reports no fault, so it divides integers only by a number other than 0.
bool may_divide_by_zero(const FlatGraph& graph, const FlatNode& node) {
  if (is_floating(graph.values[node.outputs[0]].type.dtype)) return false;
  const FlatValue& divisor = graph.values[node.inputs[1]];
  return !divisor.is_number || divisor.tensor.to_vector<std::int64_t>()[0] == 0;
}

/// A chain grows from its last node towards its inputs.
struct Growing {
  std::vector<std::size_t> nodes{};  ///< Last first.
  std::set<ValueId> inputs{};
  bool jumps = false;
};

class ChainFinder {
 public:
  ChainFinder(const Fuser& fuser, bool verified)
      : fuser_(fuser), verified_(verified), chain_of_(fuser.size()) {}

  /// Backwards, so that a node's readers are settled before it is.
  std::vector<Growing> find() && {
    for (std::size_t node = fuser_.size(); node-- > 0;) {
      const Op& op = fuser_.node(node).op;
      const std::optional<Nature> nature = nature_of(op);
      if (!nature || !fuser_.is_op(node, op.name)) continue;
      if (nature == Nature::divides && may_divide_by_zero(fuser_.graph(), fuser_.node(node)))
        continue;
      std::optional<std::size_t> number = chain_of_readers(node);
      if (!number || !admits(chains_[*number], node, *nature)) {
        number = chains_.size();
        chains_.emplace_back();
      }
      Growing& chain = chains_[*number];
      chain.inputs = inputs_with(chain, node);
      chain.nodes.push_back(node);
      chain.jumps = chain.jumps || nature == Nature::jumps || nature == Nature::divides;
      chain_of_[node] = number;
    }
    return std::move(chains_);
  }

 private:
  /// The chain that holds all readers of the node's result.
  [[nodiscard]] std::optional<std::size_t> chain_of_readers(std::size_t node) const {
    const std::vector<std::size_t>& readers = fuser_.readers(fuser_.node(node).outputs[0]);
    const auto with_first = [&](std::size_t own) {
      return chain_of_[own] == chain_of_[readers[0]];
    };
    if (readers.empty() || !std::ranges::all_of(readers, with_first)) return std::nullopt;
    return chain_of_[readers[0]];
  }

  [[nodiscard]] std::set<ValueId> inputs_with(const Growing& chain, std::size_t node) const {
    std::set<ValueId> inputs = chain.inputs;
    inputs.insert(fuser_.node(node).inputs.begin(), fuser_.node(node).inputs.end());
    inputs.erase(fuser_.node(node).outputs[0]);
    inputs.erase(no_value);
    return inputs;
  }

  [[nodiscard]] bool admits(const Growing& chain, std::size_t node, Nature nature) const {
    const Op& op = fuser_.node(node).op;
    if (!fuser_.is(node, op.name) || chain.nodes.size() == Chain::most_steps) return false;
    const ValueType own = fuser_.type(fuser_.node(node).outputs[0]);
    const ValueType result = fuser_.type(fuser_.node(chain.nodes[0]).outputs[0]);
    // It would be computed again for each place that it is broadcast to.
    const bool is_slow = nature == Nature::costly || nature == Nature::divides;
    if (is_slow && own.shape != result.shape) return false;
    // A GPU scales and adds with one rounding.
    const bool inexact = nature == Nature::costly || std::abs(op.as<ops::Add>().alpha) != 1;
    if (verified_ && inexact && (chain.jumps || own.dtype != result.dtype)) return false;

    const std::set<ValueId> inputs = inputs_with(chain, node);
    const std::size_t tensors = std::ranges::count_if(
        inputs, [&](ValueId id) { return !fuser_.graph().values[id].type.shape.empty(); });
    return inputs.size() <= Chain::most_inputs && tensors <= most_tensors;
  }

  const Fuser& fuser_;
  bool verified_;
  std::vector<std::optional<std::size_t>> chain_of_;
  std::vector<Growing> chains_;
};

/// Numbers a chain's values depth first. Equal chains then make equal ops, and the result takes its
/// layout from the input that would give it to the unfused ops.
struct Numbering {
  const Fuser& fuser;
  const Growing& chain;
  std::vector<ValueId> inputs{};
  std::vector<Chain::Step> steps{};
  std::map<ValueId, std::int64_t> numbers{{no_value, Chain::left_out}};

  std::int64_t visit(ValueId id) {
    if (const auto found = numbers.find(id); found != numbers.end()) return found->second;
    const std::optional<std::size_t> producer = fuser.producer(id);
    if (!producer || chain.inputs.contains(id)) {
      inputs.push_back(id);
      return numbers[id] = std::ssize(inputs) - 1;
    }
    const FlatNode& node = fuser.node(*producer);
    Chain::Step step{node.op, {}, fuser.type(id).dtype};
    for (const ValueId operand : node.inputs) step.operands.push_back(visit(operand));
    steps.push_back(std::move(step));
    return numbers[id] = std::ssize(chain.inputs) + std::ssize(steps) - 1;
  }
};

}  // namespace

bool is_elementwise(const Op& op) { return nature_of(op).has_value(); }

FlatGraph fuse_elementwise_chains(FlatGraph graph, const Options& options) {
  // A later step could hide an overflow. Apart, the ops give the same bits, and each is scanned.
  if (options.overflow != Overflow::off) return graph;
  Fuser fuser(std::move(graph));
  // VERIFY could not tell a wrong kernel from a last bit that a later step has magnified.
  for (const Growing& chain : ChainFinder(fuser, options.verify).find()) {
    if (chain.nodes.size() < 2) continue;
    Numbering numbering{fuser, chain};
    numbering.visit(fuser.node(chain.nodes[0]).outputs[0]);
    fuser.fuse({chain.nodes.rbegin(), chain.nodes.rend()}, Chain::encode(numbering.steps),
               std::move(numbering.inputs));
  }
  return std::move(fuser).finish();
}

}  // namespace runner
