#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "src/passes/matcher/match.h"

// Patterns describe how a value is computed. They follow the data flow back from it, so the order
// and the names of the nodes do not matter. docs/internals/contributing.md walks through one.
namespace runner::rewrite {

struct Pattern {
  std::function<bool(Match&, ValueId, const Rest&)> fits;
};

using NodeCondition = std::function<bool(Match&, const FlatNode&)>;

/// Any value, or an operand that is left out.
Pattern any(std::string_view name);
/// A floating value, before any cast that only widens it. Each use of a name must be the same
/// value.
Pattern value(std::string_view name);
/// A constant of one element, under a name or equal to `wanted` but for a few digits.
Pattern number(std::string_view name);
Pattern near(double wanted);

/// The first of the alternatives with which the whole match succeeds.
Pattern either(std::vector<Pattern> alternatives);
/// Also binds the value, before any casts between floating types.
Pattern named(std::string_view name, Pattern pattern);

/// The result of this op. Its operands come in either order if the op commutes.
Pattern exactly(std::string_view op, std::vector<Pattern> operands, NodeCondition condition = {});

/// The same for the rule's root, whichever of the rule's ops that is.
Pattern root_with(std::vector<Pattern> operands);
/// The result of a node that meets the condition, whatever its operands are.
Pattern result_of(std::string_view name, NodeCondition condition);

/// Like `exactly`, through any casts between floating types.
Pattern op(std::string_view name, std::vector<Pattern> operands, NodeCondition condition = {});

/// The sum and the difference, with an `alpha` of 1.
Pattern plus(Pattern a, Pattern b);
Pattern minus(Pattern a, Pattern b);

struct Factor {
  Factor(Pattern pattern, double power = 1) : base(std::move(pattern)), exponent(power) {}

  Pattern base;
  double exponent;
};

/// These factors times a coefficient, however that is written with `mul`, `div`, `neg`, `pow`,
/// `sqrt`, `rsqrt` and `reciprocal`. The coefficient is near a number, or is bound to a name.
Pattern product(std::vector<Factor> factors, double coefficient = 1);
Pattern product(std::vector<Factor> factors, std::string_view coefficient);

/// Whether two numbers agree to the five or six digits with which people write constants.
bool is_near(double a, double b);

}  // namespace runner::rewrite
