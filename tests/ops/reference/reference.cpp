#include "ops/reference/reference.h"

#include <stdexcept>
#include <utility>

namespace runner::test {

const Reference& reference_for(const std::string& op) {
  static const References all = [] {
    References merged = elementwise_references();
    merged.merge(nn_references());
    merged.merge(vision_references());
    merged.merge(quantised_references());
    merged.merge(general_references());
    merged.merge(serving_references());
    merged.merge(transformer_references());
    merged.merge(view_references());
    return merged;
  }();
  const auto found = all.find(op);
  if (found == all.end()) throw std::invalid_argument("there is no reference for " + op);
  return found->second;
}

Results only(Array result) {
  Results results;
  results.push_back(std::move(result));
  return results;
}

// Nearly all of the references' time is spent here, and it is not the code under test.
__attribute__((no_sanitize("address", "undefined"))) double dot(const double* a, const double* b,
                                                                Index size) {
  double even = 0;
  double odd = 0;
  for (Index i = 1; i < size; i += 2) {
    even += a[i - 1] * b[i - 1];
    odd += a[i] * b[i];
  }
  return even + odd + (size % 2 == 1 ? a[size - 1] * b[size - 1] : 0);
}

}  // namespace runner::test
