#pragma once

#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "runner/graph.h"

namespace runner::policies {

/// One case of a family of kernels, such as "linear rows=512 columns=768 k=3072". A size that is
/// left out is 0.
struct Sample {
  std::string family;
  std::map<std::string, std::int64_t, std::less<>> sizes;

  static Sample parse(const std::string& line);
  [[nodiscard]] std::string line() const;
  [[nodiscard]] std::int64_t operator[](std::string_view name) const;
};

struct Family {
  std::string_view name;
  /// Draws a case like those of real models.
  Sample (*draw)(std::mt19937_64& random);
  /// Adds the case's ops, in f16, and returns their result.
  Value (*build)(Graph& graph, const Context& context, const Sample& sample);
};

const std::vector<Family>& families();
const Family& family_named(std::string_view name);

}  // namespace runner::policies
