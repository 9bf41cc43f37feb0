#pragma once

#include <functional>
#include <span>
#include <string>

#include "runner/context.h"

// The constants that a context holds for its runners.
namespace runner {

/// A finished copy. It takes what lies between the elements too, so any strides will do.
Tensor copy_to_device(const Context& context, const Tensor& tensor);

/// `tensor` on the context's device, with an owner. Runners that use the same tensor share one
/// copy.
Tensor resident_constant(const Context& context, const Tensor& tensor);

/// What `make` gives for this recipe and these sources, shared while they and a user of it live.
Tensor derived_constant(const Context& context, std::string recipe, std::span<const Tensor> sources,
                        const std::function<Tensor()>& make);

}  // namespace runner
