#pragma once

#include <string>
#include <vector>

#include "runner/kernel.h"
#include "src/ops/fused/region.h"

namespace runner::jit {

/// The kernel for a region, in CUDA C++. It depends on the steps, on the inputs' types, on which of
/// those have rank 0, and on the length of any rows. It depends on no other size, and on no stride,
/// value or name.
struct Source {
  const char* name;
  std::string kernel;
  int threads = 0;      ///< In a block.
  int block_items = 0;  ///< The elements of a chain, or the rows, that a block takes.

  /// The kernel, preceded by the embedded headers that it needs.
  [[nodiscard]] std::string whole() const;
};

Source source_of(const Case& problem);
Source chain_source(const Case& problem);
Source row_source(const Case& problem);

/// How many adjacent elements a thread loads at once from rows of this length.
inline int row_vector(std::int64_t width) { return width % 8 == 0 ? 8 : width % 4 == 0 ? 4 : 1; }

// What the two generators share.

/// A load or a step's result, as the generated code names it.
struct SourceValue {
  std::string element;
  DType dtype{};
  bool has_axes = true;
};

std::string spell(DType dtype);
std::string spell(float number);

/// The step's result before it is rounded.
std::string elementwise_expression(const Region::Step& step,
                                   const std::vector<SourceValue>& values);
/// Whether any operand of the step has a rank above 0.
bool has_axes(const Region::Step& step, const std::vector<SourceValue>& values);

}  // namespace runner::jit
