#pragma once

// What the embedded headers take from the standard library and from runner/export.h. NVRTC has
// neither. See cmake/embed.cmake.
#ifdef __CUDACC_RTC__
#define RUNNER_API
#define RUNNER_HOST_DEVICE __device__
#define INFINITY __int_as_float(0x7f800000)

namespace std {
using int64_t = long long;
using size_t = decltype(sizeof 0);
using uint8_t = unsigned char;
using uint32_t = unsigned;
using uint64_t = unsigned long long;
using ::isfinite;
using ::isnan;
class string_view;
}  // namespace std
#endif
