#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runner/dim.h"

namespace runner {

/// A Dim as a polynomial, whose variables are names and what does not multiply out.
struct DimAlgebra {
  struct Atom {
    enum class Kind : std::uint8_t { name, quotient, remainder, least, greatest, scaled };
    Kind kind = Kind::name;
    Dim left;
    Dim right;
    std::string spelling;  ///< Atoms are ordered and compared by this.
    double factor = 0;     ///< What a `scaled` atom multiplies `left` by,
    double divisor = 1;    ///< and what it then divides that by.

    friend bool operator<(const Atom& a, const Atom& b) { return a.spelling < b.spelling; }
    friend bool operator==(const Atom& a, const Atom& b) { return a.spelling == b.spelling; }
  };

  struct Term {
    std::int64_t coefficient = 0;
    std::vector<Atom> factors;  ///< Sorted.
  };

  using Terms = std::vector<Term>;

  static Terms terms(const Dim& dim);
  /// Sorts and merges the terms.
  static Dim sum(Terms terms);
  static Dim name(std::string_view word);
  /// floor(size * factor / divisor), where each step is rounded to a double, as it is in Python.
  static Dim scaled(const Dim& size, double factor, double divisor);
};

struct Dim::Expression {
  DimAlgebra::Terms terms;
  std::string spelling;
};

}  // namespace runner
