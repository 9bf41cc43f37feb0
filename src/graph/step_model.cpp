#include "runner/step_model.h"

#include <algorithm>

#include "src/base/format.h"
#include "src/graph/flatten.h"

namespace runner {

std::int64_t StepModel::encoded_length(const Tensor& input) const {
  if (!encoder) fail(Code::argument, "the model has no encoder, so it takes no encoder_input");
  const std::vector<Port> ports = encoder->inputs();
  const auto& [name, type] = ports.at(0);
  Dims shape = to_dims(input.shape());
  if (shape.size() + 1 == type.shape.size()) shape.insert(shape.begin(), 1);
  const auto fits = [](const Dim& size, const Dim& wanted) {
    return wanted.is_static() ? size == wanted : size != 0;
  };
  if (!std::ranges::equal(shape, type.shape, fits) ||
      is_floating(input.dtype()) != is_floating(type.dtype)) {
    fail(Code::shape, "the encoder is given {}, but takes '{}', {}", input.desc(), name, type);
  }
  DimValues dims;
  bind_names(type, shape, dims);
  return to_shape(ports.at(1).type.shape, dims)[0];
}

}  // namespace runner
