#include "runner/error.h"

#include <array>

#include "src/base/escape.h"

namespace runner {

std::string_view to_string(Code code) {
  constexpr std::array names{"argument", "graph", "shape",    "dtype",   "unsupported",
                             "limit",    "io",    "format",   "library", "device",
                             "memory",   "data",  "internal", "probe",   "rank"};
  return names.at(static_cast<std::size_t>(code));
}

Error::Error(Code code, const std::string& message)
    : std::runtime_error(escape_controls(message)), code_(code) {}
Error::~Error() = default;

}  // namespace runner
