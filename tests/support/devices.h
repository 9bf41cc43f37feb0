#pragma once

#include <gtest/gtest.h>

#include <ostream>
#include <string>

#include "runner/device.h"

namespace runner {

void PrintTo(Device device, std::ostream* out);

}  // namespace runner

namespace runner::test {

bool has_gpu();

/// Runs each TEST_P on the CPU and on the first GPU, which is skipped where there is none:
///
///     using Views = OnEachDevice;
///     TEST_P(Views, NeedNoKernel) { Context context({.device = device()}); ... }
///     INSTANTIATE_ON_EACH_DEVICE(Views);
class OnEachDevice : public testing::TestWithParam<Device> {
 public:
  static std::string name_of(const testing::TestParamInfo<Device>& info);

 protected:
  void SetUp() override;
  static Device device() { return GetParam(); }
};

}  // namespace runner::test

/// scripts/run_tests.py counts the skips that give this reason.
#define SKIP_WITHOUT_GPU() \
  if (!::runner::test::has_gpu()) GTEST_SKIP() << "needs a GPU"

/// Names the tests Suite.Test/cpu and Suite.Test/cuda.
#define INSTANTIATE_ON_EACH_DEVICE(suite)                                                        \
  INSTANTIATE_TEST_SUITE_P(, suite,                                                              \
                           ::testing::Values(::runner::Device::cpu(), ::runner::Device::cuda()), \
                           ::runner::test::OnEachDevice::name_of)
