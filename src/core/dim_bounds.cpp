#include "src/core/dim_bounds.h"

#include <algorithm>
#include <cstdlib>

#include "src/base/arithmetic.h"
#include "src/core/dim_algebra.h"

namespace runner {
namespace {

using Atom = DimAlgebra::Atom;

bool is_fixed(const DimBounds& bounds) { return bounds.least == bounds.greatest; }

std::int64_t magnitude(const DimBounds& bounds) {
  return std::max(checked_multiply(bounds.least, -1), bounds.greatest);
}

template <class Operation>
DimBounds at_corners(const DimBounds& a, const DimBounds& b, bool rising, Operation operation) {
  const auto [least, greatest] =
      std::minmax({operation(a.least, b.least), operation(a.least, b.greatest),
                   operation(a.greatest, b.least), operation(a.greatest, b.greatest)});
  return {least, greatest, rising || least == greatest};
}

DimBounds bounds_of(const Atom& atom, const DimRanges& ranges) {
  if (atom.kind == Atom::Kind::name) {
    const DimRange& range = ranges.at(atom.spelling);
    return {range.least, range.greatest};
  }
  const DimBounds a = bounds_of(atom.left, ranges);
  const DimBounds b = bounds_of(atom.right, ranges);
  switch (atom.kind) {
    case Atom::Kind::quotient:
      if (b.least <= 0) return {-magnitude(a), magnitude(a), false};
      return at_corners(a, b, a.rising && is_fixed(b),
                        [](std::int64_t x, std::int64_t y) { return (Dim(x) / y).value(); });
    case Atom::Kind::scaled:
      return at_corners(a, b, a.rising, [&](std::int64_t x, std::int64_t /*unused*/) {
        return DimAlgebra::scaled(x, atom.factor, atom.divisor).value();
      });
    case Atom::Kind::remainder:
      return {b.least < 0 ? b.least : 0, std::max<std::int64_t>(b.greatest - 1, 0), false};
    default:
      return at_corners(a, b, a.rising && b.rising, [&](std::int64_t x, std::int64_t y) {
        return atom.kind == Atom::Kind::least ? std::min(x, y) : std::max(x, y);
      });
  }
}

}  // namespace

DimBounds bounds_of(const Dim& dim, const DimRanges& ranges) {
  DimBounds total;
  for (const DimAlgebra::Term& term : DimAlgebra::terms(dim)) {
    DimBounds product{term.coefficient, term.coefficient};
    for (const Atom& atom : term.factors) {
      const DimBounds factor = bounds_of(atom, ranges);
      const bool rising = product.rising && factor.rising && product.least >= 0 &&
                          (factor.least >= 0 || is_fixed(product));
      product = at_corners(product, factor, rising, checked_multiply);
    }
    total = at_corners(total, product, total.rising && product.rising, checked_add);
  }
  return total;
}

}  // namespace runner
