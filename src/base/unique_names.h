#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "src/base/format.h"

namespace runner {

class UniqueNames {
 public:
  [[nodiscard]] bool taken(const std::string& name) const { return names_.contains(name); }

  /// `stem`, or `stem_1`, `stem_2`, ... if that is taken.
  std::string take(const std::string& stem) {
    std::string name = stem;
    while (!names_.insert(name).second) name = text("{}_{}", stem, ++suffixes_[stem]);
    return name;
  }

 private:
  std::unordered_set<std::string> names_;
  std::unordered_map<std::string, std::size_t> suffixes_;
};

}  // namespace runner
