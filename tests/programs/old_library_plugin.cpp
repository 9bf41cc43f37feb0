// Stands in for an old driver and an old cuDNN, as far as telling its version.
#include <cstdlib>

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
extern "C" __attribute__((visibility("default"))) int cuDriverGetVersion(int* version) {
  *version = 11040;
  return 0;
}

/// It has a GPU unless an empty CUDA_VISIBLE_DEVICES hides it.
extern "C" __attribute__((visibility("default"))) int cuInit(unsigned /*flags*/) {
  constexpr int no_device = 100;
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");  // NOLINT(concurrency-mt-unsafe)
  return visible != nullptr && *visible == '\0' ? no_device : 0;
}

extern "C" __attribute__((visibility("default"))) int cudnnGetProperty(int part, int* value) {
  *value = part == 0 ? 9 : 0;
  return 0;
}
// NOLINTEND(readability-identifier-naming)
