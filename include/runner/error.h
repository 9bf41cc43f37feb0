#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "runner/export.h"

namespace runner {

/// What kind of thing went wrong.
enum class Code {
  argument,     ///< A call or a setting has a bad value.
  graph,        ///< The graph is malformed: a cycle, an unknown name, two writers.
  shape,        ///< A shape, stride or alignment breaks a rule.
  dtype,        ///< An element type breaks a rule.
  unsupported,  ///< Valid, but no kernel or model here can do it.
  limit,        ///< A documented limit is exceeded.
  io,           ///< A file cannot be read or written.
  format,       ///< A file's contents are malformed.
  library,      ///< An NVIDIA library or one of its symbols is missing.
  device,       ///< There is no such GPU, or CUDA or one of its libraries failed.
  memory,       ///< An allocation failed.
  data,         ///< A kernel met a bad value, such as a token id outside the vocabulary.
  internal,     ///< A bug in this library.
  probe,        ///< A probe found a kernel at fault.
  rank,         ///< Another rank disagrees, has failed or has not answered in time.
};

RUNNER_API std::string_view to_string(Code code);

/// The one exception type that the library throws. A failed call leaves its objects usable.
class RUNNER_API Error : public std::runtime_error {
 public:
  Error(Code code, const std::string& message);
  ~Error() override;
  Error(const Error&) = default;
  Error& operator=(const Error&) = default;

  [[nodiscard]] Code code() const noexcept { return code_; }

 private:
  Code code_;
};

}  // namespace runner
