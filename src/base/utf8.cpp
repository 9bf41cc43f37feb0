#include "src/base/utf8.h"

#include <utf8.h>

#include <algorithm>

#include "src/base/format.h"

namespace runner {

std::string_view utf8_text(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    fail(Code::format, "this is UTF-16 text; save it as UTF-8");
  }
  const std::string_view letters = bytes.substr(0, bytes.find('\0'));
  const auto* const bad = utf8::find_invalid(letters.begin(), letters.end());
  if (bad == bytes.end()) return bytes.substr(bytes.starts_with("\ufeff") ? 3 : 0);
  const auto line = 1 + std::count(bytes.begin(), bad, '\n');
  if (*bad == '\0') {
    fail(Code::format,
         "line {}: there is a zero byte, as in UTF-16 or binary data; save it as UTF-8", line);
  }
  fail(Code::format, "line {}: the byte {:#04x} is not valid UTF-8; save it as UTF-8", line,
       static_cast<unsigned char>(*bad));
}

bool is_utf8(std::string_view bytes) { return utf8::is_valid(bytes.begin(), bytes.end()); }

}  // namespace runner
