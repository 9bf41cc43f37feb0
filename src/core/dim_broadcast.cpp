#include "src/core/dim_broadcast.h"

#include <algorithm>

#include "src/core/dim_algebra.h"

namespace runner {
namespace {

using Atom = DimAlgebra::Atom;

Dim joined(const Dims& sizes) {
  Dim greatest = sizes.front();
  Dim least = sizes.front();
  for (std::size_t i = 1; i < sizes.size(); ++i) {
    greatest = max(greatest, sizes[i]);
    least = min(least, sizes[i]);
  }
  return greatest * min(least, 1);
}

Dims sorted(Dims sizes) {
  std::ranges::sort(sizes, {}, [](const Dim& size) { return to_string(size); });
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  return sizes;
}

/// Adds the operands of nested `max`.
void add_operands(const Dim& size, Dims& operands) {
  const DimAlgebra::Terms terms = DimAlgebra::terms(size);
  if (terms.size() == 1 && terms[0].coefficient == 1 && terms[0].factors.size() == 1 &&
      terms[0].factors[0].kind == Atom::Kind::greatest) {
    add_operands(terms[0].factors[0].left, operands);
    add_operands(terms[0].factors[0].right, operands);
  } else {
    operands.push_back(size);
  }
}

/// The sizes that `joined` made this one of, or else the size itself.
Dims sources(const Dim& size) {
  const DimAlgebra::Terms terms = DimAlgebra::terms(size);
  if (terms.size() != 1) return {size};
  for (const Atom& factor : terms[0].factors) {
    if (factor.kind != Atom::Kind::greatest) continue;
    Dims operands;
    add_operands(factor.left, operands);
    add_operands(factor.right, operands);
    if (joined(sorted(operands)) == size) return operands;
  }
  return {size};
}

}  // namespace

Dim broadcast_dims(const Dim& a, const Dim& b) {
  Dims sizes = sources(a);
  for (Dim& size : sources(b)) sizes.push_back(std::move(size));
  return joined(sorted(std::move(sizes)));
}

}  // namespace runner
