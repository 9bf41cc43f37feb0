#include "runner/dim.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>

#include "src/base/arithmetic.h"
#include "src/base/format.h"
#include "src/core/dim_algebra.h"

namespace runner {
namespace {

using Atom = DimAlgebra::Atom;
using Term = DimAlgebra::Term;
using Terms = DimAlgebra::Terms;

// Products multiply out, so a short text could otherwise take exponential time.
constexpr std::size_t max_terms = 64;
constexpr std::size_t max_letters = 4096;
/// Nested divisions are merged only up to this divisor, which keeps their constants from
/// overflowing.
constexpr std::int64_t max_divisor = std::int64_t{1} << 40;

std::string spell(const Terms& terms) {
  std::string result;
  for (const Term& term : terms) {
    std::string word = std::to_string(term.coefficient);
    if (!term.factors.empty()) {
      if (term.coefficient == 1 || term.coefficient == -1) {
        word.pop_back();
      } else {
        word += '*';
      }
      for (const Atom& factor : term.factors) word += factor.spelling + "*";
      word.pop_back();
    }
    result += (result.empty() || term.coefficient < 0 ? "" : "+") + word;
  }
  return result;
}

Dim single(Atom atom) { return DimAlgebra::sum({{1, {std::move(atom)}}}); }

Dim infix(Atom::Kind kind, const Dim& a, std::string_view sign, const Dim& b) {
  const auto operand = [](const Dim& dim) {
    return dim.is_name() || (dim.is_static() && dim.value() >= 0) ? to_string(dim)
                                                                  : text("({})", dim);
  };
  return single({kind, a, b, text("({}{}{})", operand(a), sign, operand(b))});
}

bool never_negative(const Dim& dim);

bool never_negative(const Atom& atom) {
  switch (atom.kind) {
    case Atom::Kind::name:
      return true;
    case Atom::Kind::remainder:
      return never_negative(atom.right);
    case Atom::Kind::greatest:
      return never_negative(atom.left) || never_negative(atom.right);
    default:
      return never_negative(atom.left) && never_negative(atom.right);
  }
}

bool never_negative(const Dim& dim) {
  for (const Term& term : DimAlgebra::terms(dim)) {
    if (term.coefficient < 0) return false;
    for (const Atom& factor : term.factors) {
      if (!never_negative(factor)) return false;
    }
  }
  return true;
}

/// a = whole * b + rest, where `whole` collects the terms that b divides.
std::pair<Dim, Dim> divide_terms(const Dim& a, const Dim& b) {
  if (b == 0) fail(Code::shape, "the size {} is divided by zero", a);
  if (a == b) return {1, 0};
  if (b == -1) return {0 - a, 0};
  const Terms divisors = DimAlgebra::terms(b);
  if (divisors.size() != 1 || divisors[0].coefficient == -1) return {0, a};
  const auto& [coefficient, factors] = divisors[0];
  Terms whole;
  Terms rest;
  for (Term& term : DimAlgebra::terms(a)) {
    if (term.coefficient % coefficient != 0 ||
        !std::includes(term.factors.begin(), term.factors.end(), factors.begin(), factors.end())) {
      rest.push_back(std::move(term));
      continue;
    }
    whole.push_back({term.coefficient / coefficient, {}});
    std::set_difference(term.factors.begin(), term.factors.end(), factors.begin(), factors.end(),
                        std::back_inserter(whole.back().factors));
  }
  return {DimAlgebra::sum(std::move(whole)), DimAlgebra::sum(std::move(rest))};
}

/// For a divisor other than 0 and -1.
std::int64_t floor_remainder(std::int64_t a, std::int64_t b) {
  const std::int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

std::int64_t floor_quotient(std::int64_t a, std::int64_t b) {
  return a / b - (floor_remainder(a, b) != a % b ? 1 : 0);
}

/// The one atom that a size consists of, if it does.
const Atom* lone_atom(const Terms& terms) {
  const bool lone = terms.size() == 1 && terms[0].coefficient == 1 && terms[0].factors.size() == 1;
  return lone ? terms[0].factors.data() : nullptr;
}

/// `a // divisor` in one form for all the ways to write it, so that the sizes after a stack of
/// strided layers stay short and compare equal. `a` has a name in it, and the divisor is above 1.
Dim quotient(const Dim& a, std::int64_t divisor) {
  Terms terms = DimAlgebra::terms(a);
  std::int64_t constant = 0;
  if (terms.back().factors.empty()) {
    constant = terms.back().coefficient;
    terms.pop_back();
  }
  std::int64_t common = divisor;
  for (const Term& term : terms) common = std::gcd(common, term.coefficient % divisor);
  for (Term& term : terms) term.coefficient /= common;
  constant = floor_quotient(constant, common);
  divisor /= common;

  const Dim whole = floor_quotient(constant, divisor);
  const Dim rest = floor_remainder(constant, divisor);
  // (n // d + c) // e is (n + c * d) // (d * e).
  const Atom* inner = lone_atom(terms);
  if (inner != nullptr && inner->kind == Atom::Kind::quotient && inner->right.is_static() &&
      inner->right.value() > 0 && inner->right.value() < max_divisor / divisor) {
    return whole + (inner->left + rest * inner->right) / (inner->right * divisor);
  }
  return whole + infix(Atom::Kind::quotient, DimAlgebra::sum(terms) + rest, "//", divisor);
}

Dim extreme(Atom::Kind kind, const Dim& a, const Dim& b) {
  const bool least = kind == Atom::Kind::least;
  if (never_negative(b - a)) return least ? a : b;
  if (never_negative(a - b)) return least ? b : a;
  if (to_string(b) < to_string(a)) return extreme(kind, b, a);
  return single({kind, a, b, text("{}({},{})", least ? "min" : "max", a, b)});
}

Dim substitute(const Atom& atom, const DimValues& values) {
  if (atom.kind == Atom::Kind::name) {
    const auto found = values.find(atom.spelling);
    return found != values.end() ? found->second : single(atom);
  }
  const Dim a = atom.left.substitute(values);
  if (atom.kind == Atom::Kind::scaled) return DimAlgebra::scaled(a, atom.factor, atom.divisor);
  const Dim b = atom.right.substitute(values);
  if (atom.kind == Atom::Kind::quotient) return a / b;
  if (atom.kind == Atom::Kind::remainder) return a % b;
  return atom.kind == Atom::Kind::least ? min(a, b) : max(a, b);
}

}  // namespace

Terms DimAlgebra::terms(const Dim& dim) {
  if (!dim.is_static()) return dim.expression_->terms;
  return dim.value_ == 0 ? Terms{} : Terms{{dim.value_, {}}};
}

Dim DimAlgebra::sum(Terms terms) {
  std::sort(terms.begin(), terms.end(), [](const Term& a, const Term& b) {
    if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
    return std::lexicographical_compare(a.factors.begin(), a.factors.end(), b.factors.begin(),
                                        b.factors.end());
  });
  Terms merged;
  for (Term& term : terms) {
    if (!merged.empty() && merged.back().factors == term.factors) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (merged.empty()) return 0;
  if (merged[0].factors.empty()) return merged[0].coefficient;

  std::string spelling = spell(merged);
  if (merged.size() > max_terms || spelling.size() > max_letters) {
    fail(Code::limit, "a size's expression is above the limit of {} terms or {} letters: {}...",
         max_terms, max_letters, spelling.substr(0, 60));
  }
  Dim result;
  result.expression_ =
      std::make_shared<Dim::Expression>(Dim::Expression{std::move(merged), std::move(spelling)});
  return result;
}

Dim DimAlgebra::name(std::string_view word) {
  return single({Atom::Kind::name, {}, {}, std::string(word)});
}

Dim DimAlgebra::scaled(const Dim& size, double factor, double divisor) {
  const std::string spelling = divisor == 1 ? text("scale({},{})", size, factor)
                                            : text("scale({},{},{})", size, factor, divisor);
  if (!size.is_static()) return single({Atom::Kind::scaled, size, {}, spelling, factor, divisor});
  const double product = std::floor(static_cast<double>(size.value()) * factor / divisor);
  if (!(std::abs(product) < 0x1p63)) fail(Code::limit, "the size {} overflows 64 bits", spelling);
  return static_cast<std::int64_t>(product);
}

std::int64_t Dim::refuse_value() const {
  fail(Code::shape, "the size '{}' has no value yet", *this);
}

bool Dim::is_name() const {
  if (is_static()) return false;
  const Atom& first = expression_->terms[0].factors[0];
  return first.kind == Atom::Kind::name && first.spelling == expression_->spelling;
}

std::vector<std::string> Dim::names() const {
  std::vector<std::string> result;
  if (is_static()) return result;
  for (const Term& term : expression_->terms) {
    for (const Atom& atom : term.factors) {
      if (atom.kind == Atom::Kind::name) result.push_back(atom.spelling);
      for (const Dim* side : {&atom.left, &atom.right}) {
        for (std::string& name : side->names()) result.push_back(std::move(name));
      }
    }
  }
  std::sort(result.begin(), result.end());
  result.erase(std::unique(result.begin(), result.end()), result.end());
  return result;
}

Dim Dim::substitute(const DimValues& values) const {
  if (is_static()) return *this;
  Dim total;
  for (const Term& term : expression_->terms) {
    Dim product = term.coefficient;
    for (const Atom& atom : term.factors) product = product * runner::substitute(atom, values);
    total = total + product;
  }
  return total;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return checked_add(a.value_, b.value_);
  Terms terms = DimAlgebra::terms(a);
  for (Term& term : DimAlgebra::terms(b)) terms.push_back(std::move(term));
  return DimAlgebra::sum(std::move(terms));
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return checked_multiply(a.value_, b.value_);
  Terms products;
  const Terms others = DimAlgebra::terms(b);
  for (const Term& x : DimAlgebra::terms(a)) {
    for (const Term& y : others) {
      products.push_back({checked_multiply(x.coefficient, y.coefficient), {}});
      std::merge(x.factors.begin(), x.factors.end(), y.factors.begin(), y.factors.end(),
                 std::back_inserter(products.back().factors));
    }
  }
  return DimAlgebra::sum(std::move(products));
}

Dim operator/(const Dim& a, const Dim& b) {
  if (a.is_static() && b.value_ > 0) return floor_quotient(a.value_, b.value_);
  const auto [whole, rest] = divide_terms(a, b);
  if (rest == 0) return whole;
  if (rest.is_static() && b.is_static()) return whole + floor_quotient(rest.value_, b.value_);
  if (b.value_ > 1) return whole + quotient(rest, b.value_);
  return whole + infix(Atom::Kind::quotient, rest, "//", b);
}

Dim operator%(const Dim& a, const Dim& b) {
  if (a.is_static() && b.value_ > 0) return floor_remainder(a.value_, b.value_);
  const Dim rest = divide_terms(a, b).second;
  if (rest == 0) return 0;
  if (rest.is_static() && b.is_static()) return floor_remainder(rest.value_, b.value_);
  return infix(Atom::Kind::remainder, rest, "%", b);
}

Dim min(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return std::min(a.value_, b.value_);
  return extreme(Atom::Kind::least, a, b);
}

Dim max(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return std::max(a.value_, b.value_);
  return extreme(Atom::Kind::greatest, a, b);
}

bool operator==(const Dim& a, const Dim& b) {
  if (a.is_static() || b.is_static()) return a.is_static() == b.is_static() && a.value_ == b.value_;
  return a.expression_->spelling == b.expression_->spelling;
}

std::string to_string(const Dim& dim) {
  return dim.is_static() ? std::to_string(dim.value_) : dim.expression_->spelling;
}

Dims to_dims(const Shape& shape) { return {shape.begin(), shape.end()}; }

Shape to_shape(const Dims& dims, const DimValues& values) {
  Shape shape;
  for (const Dim& dim : dims) {
    shape.push_back(dim.is_static() ? dim.value() : dim.substitute(values).value());
  }
  return shape;
}

std::string to_string(const Dims& dims) { return "[" + join(dims) + "]"; }

std::string to_string(const ValueType& type) { return text("{}{}", type.dtype, type.shape); }

}  // namespace runner
