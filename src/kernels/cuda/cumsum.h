#pragma once

#include "runner/kernel.h"

namespace runner::cuda {

KernelDef cumsum_kernel();

}  // namespace runner::cuda
