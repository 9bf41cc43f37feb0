#include <nvtx3/nvToolsExt.h>

#include "src/device/gpu.h"

namespace runner::gpu {

void push_range(const std::string& label) { nvtxRangePushA(label.c_str()); }

void pop_range() { nvtxRangePop(); }

}  // namespace runner::gpu
