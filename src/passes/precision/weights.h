#pragma once

#include <map>
#include <string>
#include <utility>

#include "runner/context.h"
#include "src/base/finite_range.h"

namespace runner::precision {

/// Whether the conversion of a graph applies to this type.
constexpr bool is_convertible(DType dtype) { return is_floating(dtype) && dtype != DType::f8e4m3; }

/// The floating constants of a graph under conversion. Constants that share a tensor get one type,
/// and go on sharing.
class Weights {
 public:
  Weights(const Context& context, DType target) : context_(context), target_(target) {}

  /// Empty if the target is f32, which holds every value.
  FiniteRange range(const Tensor& tensor) { return entry(tensor).range; }
  /// An estimate from a few thousand elements.
  double root_mean_square(const Tensor& tensor) { return entry(tensor).root_mean_square; }
  void divide(const Tensor& tensor, double divisor) { entry(tensor).divisor = divisor; }
  void keep_in_f32(const Tensor& tensor) { entry(tensor).dtype = DType::f32; }
  /// In the target type, unless the tensor does not fit that or is kept in f32.
  Tensor converted(const Tensor& tensor);

 private:
  struct Entry {
    DType dtype;
    Tensor tensor;
    FiniteRange range{};
    double root_mean_square = 0;
    double divisor = 1;  ///< Yet to be applied.
  };

  Entry& entry(const Tensor& tensor);

  const Context& context_;
  DType target_;
  std::map<std::pair<const void*, std::string>, Entry> entries_;
};

}  // namespace runner::precision
