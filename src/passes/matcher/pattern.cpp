#include "src/passes/matcher/pattern.h"

#include <algorithm>
#include <cmath>

#include "runner/ops/elementwise.h"
#include "runner/ops/math.h"

namespace runner::rewrite {
namespace {

/// Whether a coefficient is what a 16-bit constant holds of the wanted one, as factor or divisor.
bool is_rounded(double found, double wanted, DType dtype) {
  return (dtype == DType::f16 || dtype == DType::bf16) &&
         (is_near(found, rounded(dtype, wanted)) || is_near(found * rounded(dtype, 1 / wanted), 1));
}

bool commutes(const FlatNode& node) {
  const OpEntry& entry = *node.entry;
  return entry.traits.commutes && std::ranges::equal(node.op.params, entry.def.params, {},
                                                     &Param::value, &ParamDef::initial);
}

ValueId identity_of(const Editor& graph, ValueId id) {
  return graph.first_equal(graph.unwidened(id));
}

bool all_fit(Match& match, std::span<const Pattern> patterns, std::span<const ValueId> ids,
             const Rest& rest) {
  if (patterns.empty()) return ids.empty() && rest();
  return patterns[0].fits(match, ids.empty() ? no_value : ids[0], [&] {
    return all_fit(match, patterns.subspan(1), ids.subspan(ids.empty() ? 0 : 1), rest);
  });
}

bool operands_fit(Match& match, const FlatNode& node, std::span<const Pattern> patterns,
                  const Rest& rest) {
  return match.try_claims([&] {
    match.claim(node);
    if (all_fit(match, patterns, node.inputs, rest)) return true;
    return commutes(node) &&
           all_fit(match, patterns, std::array{node.inputs[1], node.inputs[0]}, rest);
  });
}

struct Power {
  ValueId base = no_value;
  double exponent = 1;
};

/// Tries each way to split a value into powers. Any node may be a factor or be split further, since
/// a factor may be a product itself.
class Factoring {
 public:
  using Finish = std::function<bool(double coefficient)>;

  Factoring(Match& match, const std::vector<Factor>& wanted, const Finish& finish)
      : match_(match), wanted_(wanted), finish_(finish) {}

  bool split(std::vector<Power> open, const std::vector<Power>& found, double coefficient,
             int nodes) {
    if (open.empty()) return found.size() == wanted_.size() && assign(found, 0, coefficient);
    const Power power = open.back();
    open.pop_back();
    if (const auto number = match_.graph.number(power.base)) {
      return split(open, found, coefficient * std::pow(*number, power.exponent), nodes);
    }
    const std::vector<Power> more = with(found, power);
    if (more.size() <= wanted_.size() && split(open, more, coefficient, nodes)) return true;
    // (x^2)^0.5 is not x, so only whole exponents reach inside.
    if (nodes == most_nodes || power.exponent != std::round(power.exponent)) return false;
    return match_.try_claims([&] {
      const ValueId id = match_.claim_casts(power.base);
      const FlatNode* node = match_.graph.producer(id);
      if (node == nullptr || !match_.graph.is_float(id)) return false;
      const std::vector<Power> parts = parts_of(*node);
      // Nor is the square of a root its operand, where that is negative.
      const auto is_whole = [](double exponent) { return exponent == std::round(exponent); };
      if (parts.empty() ||
          (!is_whole(parts[0].exponent) && is_whole(parts[0].exponent * power.exponent))) {
        return false;
      }
      match_.claim(*node);
      for (const Power& part : parts) open.push_back({part.base, part.exponent * power.exponent});
      const double sign = node->op.name == ops::Neg::name ? std::pow(-1, power.exponent) : 1;
      return split(open, found, sign * coefficient, nodes + 1);
    });
  }

 private:
  static constexpr int most_nodes = 4;

  [[nodiscard]] std::vector<Power> parts_of(const FlatNode& node) const {
    const std::string& op = node.op.name;
    if (op == ops::Mul::name) return {{node.inputs[0], 1}, {node.inputs[1], 1}};
    if (op == ops::Div::name) return {{node.inputs[0], 1}, {node.inputs[1], -1}};
    if (op == ops::Neg::name) return {{node.inputs[0], 1}};
    if (op == ops::Sqrt::name) return {{node.inputs[0], 0.5}};
    if (op == ops::Rsqrt::name) return {{node.inputs[0], -0.5}};
    if (op == ops::Reciprocal::name) return {{node.inputs[0], -1}};
    const auto exponent = op == ops::Pow::name ? match_.graph.number(node.inputs[1]) : std::nullopt;
    if (exponent) return {{node.inputs[0], *exponent}};
    return {};
  }

  [[nodiscard]] std::vector<Power> with(std::vector<Power> found, Power power) const {
    for (Power& known : found) {
      const bool is_same =
          identity_of(match_.graph, known.base) == identity_of(match_.graph, power.base);
      // x / x is not 1, nor is the square of a root its operand, for every x.
      if (is_same && known.exponent >= 1 && power.exponent >= 1) {
        known.exponent += power.exponent;
        return found;
      }
    }
    found.push_back(power);
    return found;
  }

  bool assign(std::vector<Power> found, std::size_t next, double coefficient) {
    if (next == wanted_.size()) return finish_(coefficient);
    for (std::size_t i = next; i < found.size(); ++i) {
      std::swap(found[next], found[i]);
      if (found[next].exponent == wanted_[next].exponent &&
          wanted_[next].base.fits(match_, found[next].base,
                                  [&] { return assign(found, next + 1, coefficient); })) {
        return true;
      }
    }
    return false;
  }

  Match& match_;
  const std::vector<Factor>& wanted_;
  const Finish& finish_;
};

bool factors_as(Match& match, ValueId id, const std::vector<Factor>& factors,
                const Factoring::Finish& finish) {
  return id != no_value && Factoring(match, factors, finish).split({{id, 1}}, {}, 1, 0);
}

}  // namespace

bool is_near(double a, double b) { return a == b || std::abs(a - b) <= 1e-5 * std::abs(b); }

Pattern any(std::string_view name) {
  return {[=](Match& match, ValueId id, const Rest& rest) { return match.bind(name, id, rest); }};
}

Pattern value(std::string_view name) {
  return {[=](Match& match, ValueId id, const Rest& rest) {
    return id != no_value && match.graph.is_float(id) && !match.graph.is_literal(id) &&
           match.bind(name, identity_of(match.graph, id), rest);
  }};
}

Pattern number(std::string_view name) {
  return {[=](Match& match, ValueId id, const Rest& rest) {
    const auto found = match.graph.number(id);
    return found && match.bind_number(name, *found, rest);
  }};
}

Pattern near(double wanted) {
  return {[=](Match& match, ValueId id, const Rest& rest) {
    const auto found = match.graph.number(id);
    return found && is_near(*found, wanted) && rest();
  }};
}

Pattern either(std::vector<Pattern> alternatives) {
  return {[all = std::move(alternatives)](Match& match, ValueId id, const Rest& rest) {
    return std::ranges::any_of(all, [&](const Pattern& one) { return one.fits(match, id, rest); });
  }};
}

Pattern named(std::string_view name, Pattern pattern) {
  return {[name, inner = std::move(pattern)](Match& match, ValueId id, const Rest& rest) {
    return match.try_claims([&] {
      const ValueId source = match.claim_casts(id);
      return match.bind(name, source, [&] { return inner.fits(match, source, rest); });
    });
  }};
}

Pattern exactly(std::string_view op, std::vector<Pattern> operands, NodeCondition condition) {
  return {[op, patterns = std::move(operands), holds = std::move(condition)](
              Match& match, ValueId id, const Rest& rest) {
    const FlatNode* node = match.graph.producer(id, op);
    if (node == nullptr || node->outputs[0] != id || (holds && !holds(match, *node))) return false;
    return operands_fit(match, *node, patterns, rest);
  }};
}

Pattern root_with(std::vector<Pattern> operands) {
  return {[patterns = std::move(operands)](Match& match, ValueId /*id*/, const Rest& rest) {
    return operands_fit(match, match.root, patterns, rest);
  }};
}

Pattern result_of(std::string_view name, NodeCondition condition) {
  return {[name, holds = std::move(condition)](Match& match, ValueId id, const Rest& rest) {
    const FlatNode* node = match.graph.producer(id);
    return node != nullptr && node->outputs[0] == id && holds(match, *node) &&
           match.try_claims([&] {
             match.claim(*node);
             return match.bind(name, id, rest);
           });
  }};
}

Pattern op(std::string_view name, std::vector<Pattern> operands, NodeCondition condition) {
  return {[inner = exactly(name, std::move(operands), std::move(condition))](
              Match& match, ValueId id, const Rest& rest) {
    return match.try_claims([&] { return inner.fits(match, match.claim_casts(id), rest); });
  }};
}

Pattern plus(Pattern a, Pattern b) {
  return op(ops::Add::name, {std::move(a), std::move(b)},
            [](Match&, const FlatNode& node) { return node.op == ops::Add{}; });
}

Pattern minus(Pattern a, Pattern b) {
  return op(ops::Sub::name, {std::move(a), std::move(b)},
            [](Match&, const FlatNode& node) { return node.op == ops::Sub{}; });
}

Pattern product(std::vector<Factor> factors, double coefficient) {
  return {[all = std::move(factors), coefficient](Match& match, ValueId id, const Rest& rest) {
    return factors_as(match, id, all, [&](double found) {
      return (is_near(found, coefficient) ||
              is_rounded(found, coefficient, match.graph.dtype(id))) &&
             rest();
    });
  }};
}

Pattern product(std::vector<Factor> factors, std::string_view coefficient) {
  return {[all = std::move(factors), coefficient](Match& match, ValueId id, const Rest& rest) {
    return factors_as(match, id, all,
                      [&](double found) { return match.bind_number(coefficient, found, rest); });
  }};
}

}  // namespace runner::rewrite
