#pragma once

#include <istream>
#include <map>
#include <string>
#include <vector>

#include "benchmarks/policies/families.h"

namespace runner::policies {

/// The time of each choice of one case. As text, it is one line of fields between tabs: the case,
/// the GPU's SMs, the planned choice, and then "kernel:choice=microseconds" for each.
struct Measurement {
  Sample sample;
  std::int64_t multiprocessors = 0;
  std::string planned;
  std::map<std::string, double> microseconds;

  static Measurement take(const Context& context, const Sample& sample);
  static std::vector<Measurement> read(std::istream& lines);
  [[nodiscard]] std::string line() const;
  [[nodiscard]] double best() const;
};

}  // namespace runner::policies
