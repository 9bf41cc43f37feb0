#include "runner/condition.h"

#include <algorithm>
#include <array>

#include "src/base/format.h"

namespace runner {
namespace {

/// In the order of Condition::Relation.
constexpr std::array<std::string_view, 6> signs{"==", "!=", "<=", ">=", "<", ">"};

}  // namespace

Condition Condition::parse(std::string_view source) {
  constexpr std::string_view marks = "=!<>";
  const std::size_t first = std::min(source.find_first_of(marks), source.size());
  const std::size_t end = source.find_last_of(marks) + 1;
  const auto* sign = std::ranges::find(signs, source.substr(first, end - first));
  if (sign == signs.end()) {
    fail(Code::graph, "the condition '{}' must compare two sizes with one of {}", source,
         join(signs));
  }
  return {source.substr(0, first), static_cast<Relation>(sign - signs.begin()), source.substr(end)};
}

bool Condition::holds(const DimValues& values) const try {
  const std::int64_t a = left.substitute(values).value();
  const std::int64_t b = right.substitute(values).value();
  const std::array outcomes{a == b, a != b, a <= b, a >= b, (a < b), a > b};
  return outcomes.at(static_cast<std::size_t>(relation));
} catch (const Error& error) {
  if (error.code() != Code::shape) throw;
  return false;
}

std::string to_string(const Condition& condition) {
  return text("{} {} {}", condition.left, signs.at(static_cast<std::size_t>(condition.relation)),
              condition.right);
}

}  // namespace runner
