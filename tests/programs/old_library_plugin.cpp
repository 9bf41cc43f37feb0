// Stands in for an old driver and an old cuDNN, as far as telling its version.

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
extern "C" __attribute__((visibility("default"))) int cuDriverGetVersion(int* version) {
  *version = 11040;
  return 0;
}

extern "C" __attribute__((visibility("default"))) int cudnnGetProperty(int part, int* value) {
  *value = part == 0 ? 9 : 0;
  return 0;
}
// NOLINTEND(readability-identifier-naming)
