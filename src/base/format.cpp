#define FMT_HEADER_ONLY 1
#include "src/base/format.h"

#include <fmt/format.h>

namespace runner::detail {

std::string vformat(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

}  // namespace runner::detail
