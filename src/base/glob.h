#pragma once

#include <fnmatch.h>

#include <string>

namespace runner {

inline bool fits_name(const std::string& glob, const std::string& name) {
  return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

/// Also if it fits a path that this one is nested under, by a slash or, as in PyTorch's names of
/// modules, a dot.
inline bool fits_path(const std::string& glob, const std::string& path) {
  // The plain comparison serves names that hold a glob's own letters.
  return glob == path || fnmatch(glob.c_str(), path.c_str(), FNM_LEADING_DIR) == 0 ||
         fits_name(glob + ".*", path);
}

}  // namespace runner
