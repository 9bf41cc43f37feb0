#include "runner/device.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "src/base/format.h"

namespace runner {

Device Device::parse(std::string_view name) {
  std::string word(name);
  for (char& c : word) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (word == "cpu") return cpu();
  if (word == "cuda") return cuda();
  if (word == "best") return best();
  if (constexpr std::string_view prefix = "cuda:"; word.starts_with(prefix)) {
    int index = -1;
    const char* last = word.data() + word.size();
    if (std::from_chars(word.data() + prefix.size(), last, index).ptr == last && index >= 0) {
      return cuda(index);
    }
  }
  fail(Code::argument, "unknown device '{}'; known: cpu, cuda, cuda:N, best", name);
}

std::string to_string(Device device) {
  return device.is_cuda() ? text("cuda:{}", device.index) : "cpu";
}

std::vector<LibraryInfo> list_libraries() {
  return {library_info(Library::driver), library_info(Library::cublaslt),
          library_info(Library::cudnn),  library_info(Library::curand),
          library_info(Library::nvrtc),  library_info(Library::nccl)};
}

}  // namespace runner
