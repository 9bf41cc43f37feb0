#include "support/devices.h"

namespace runner {

void PrintTo(Device device, std::ostream* out) { *out << to_string(device); }

}  // namespace runner

namespace runner::test {

bool has_gpu() {
  static const bool found = !list_gpus().empty();
  return found;
}

std::string OnEachDevice::name_of(const testing::TestParamInfo<Device>& info) {
  return info.param.is_cuda() ? "cuda" : "cpu";
}

void OnEachDevice::SetUp() {
  if (device().is_cuda()) {
    SKIP_WITHOUT_GPU();
  }
}

}  // namespace runner::test
