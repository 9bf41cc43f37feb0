#include <algorithm>
#include <cmath>
#include <iostream>

#include "tools/commands.h"
#include "tools/dumps.h"
#include "tools/tolerance.h"
#include "tools/words.h"

namespace runner::tools {
namespace {

namespace fs = std::filesystem;

struct Comparison {
  std::string run;
  DumpedTensor tensor;
  std::string other_node;
  double error = 0;
  double tolerance = 0;

  [[nodiscard]] bool agrees() const { return error <= tolerance; }
};

/// For dumps without values: the largest gap in min, max or mean, relative to the range.
double error_of_statistics(const Json& a, const Json& b) {
  const auto field = [](const Json& entry, const char* key) {
    const Json& value = entry.at(key, "a tensor");
    return value.is_null() ? 0 : value.number(key);
  };
  if (field(a, "nan") != field(b, "nan") || field(a, "inf") != field(b, "inf")) return HUGE_VAL;
  double gap = 0;
  for (const char* key : {"min", "max", "mean"})
    gap = std::max(gap, std::abs(field(a, key) - field(b, key)));
  return gap == 0 ? 0 : gap / std::max(std::abs(field(b, "min")), std::abs(field(b, "max")));
}

double error_between(const DumpedTensor& a, const DumpedTensor& b) {
  if (compact(a.entry.at("shape", a.name)) != compact(b.entry.at("shape", b.name))) return HUGE_VAL;
  const std::optional<Tensor> first = a.values();
  const std::optional<Tensor> second = b.values();
  if (!first || !second) return error_of_statistics(a.entry, b.entry);
  if (!is_floating(first->dtype()) && !is_floating(second->dtype()))
    return share_that_differs(*first, *second);
  // A NaN that both have, as in a cache's unused slots, is no difference.
  std::vector<float> x = first->to_vector<float>();
  std::vector<float> y = second->to_vector<float>();
  for (std::size_t i = 0; i < std::min(x.size(), y.size()); ++i) {
    if (std::isnan(x[i]) && std::isnan(y[i])) x[i] = y[i] = 0;
  }
  return relative_error(Tensor::from(first->shape(), x), Tensor::from(second->shape(), y));
}

void compare_runs(const fs::path& first, const fs::path& second, const Flags& flags,
                  std::vector<Comparison>& results) {
  std::map<std::string, DumpedTensor> others;
  const std::vector<DumpedTensor> tensors = read_run(first);
  for (const DumpedTensor& tensor : read_run(second)) others.emplace(tensor.name, tensor);
  // Rounding in one tensor reaches those after it, whatever their own types.
  double rounding = 0;
  for (const DumpedTensor& tensor : tensors) {
    const auto other = others.find(tensor.name);
    if (other == others.end()) continue;
    rounding =
        std::max({rounding, tolerance_of(tensor.dtype()), tolerance_of(other->second.dtype())});
    const bool exact = !is_floating(tensor.dtype());
    results.push_back({text("{}/{}", first.parent_path().filename(), first.filename()), tensor,
                       other->second.node, error_between(tensor, other->second),
                       flags.tolerance.value_or(exact ? 0 : rounding)});
  }
}

void print_text(const std::vector<Comparison>& results, std::size_t parting) {
  constexpr std::size_t context_rows = 4;
  if (parting == results.size()) {
    const auto worst = std::ranges::max_element(results, {}, &Comparison::error);
    std::cout << text(
        "The {} tensors that both dumps hold agree. The largest error is {:.2e}, in '{}'.\n",
        results.size(), worst->error, worst->tensor.name);
    return;
  }
  std::vector<std::vector<std::string>> rows{{"tensor", "error", "tolerance"}};
  for (std::size_t i = parting - std::min(parting, context_rows);
       i < std::min(results.size(), parting + context_rows); ++i) {
    rows.push_back({results[i].tensor.name, text("{:.2e}", results[i].error),
                    text("{:g}", results[i].tolerance), results[i].agrees() ? "" : "differs"});
  }
  const Comparison& first = results[parting];
  std::cout << format_table(rows, "lrrl")
            << text("\nThe dumps part in {} at '{}', an {} of {}", first.run, first.tensor.name,
                    first.tensor.is_output ? "output" : "input", first.tensor.node)
            << (first.other_node == first.tensor.node ? "" : text(" and of {}", first.other_node))
            << ".\n";
}

}  // namespace

int diff_command(const Flags& flags) {
  const auto first = find_runs(flags.first_dump);
  const auto second = find_runs(flags.second_dump);
  std::vector<Comparison> results;
  for (const auto& [key, folder] : first) {
    const auto other = first.size() + second.size() == 2 ? second.begin() : second.find(key);
    if (other != second.end()) compare_runs(folder, other->second, flags, results);
  }
  if (results.empty()) {
    fail(Code::argument, "{} and {} have no run and tensor in common", flags.first_dump,
         flags.second_dump);
  }
  const auto parting = std::ranges::find_if_not(results, &Comparison::agrees);
  if (!flags.json) {
    print_text(results, parting - results.begin());
    return parting == results.end() ? succeeded : failed;
  }
  Json::Array tensors;
  for (const Comparison& result : results) {
    tensors.emplace_back(Json::Object{{"run", result.run},
                                      {"tensor", result.tensor.name},
                                      {"node", result.tensor.node},
                                      {"error", result.error},
                                      {"tolerance", result.tolerance},
                                      {"ok", result.agrees()}});
  }
  const Json first_difference =
      parting == results.end() ? Json() : tensors[parting - results.begin()];
  std::cout << pretty(Json::Object{{"ok", parting == results.end()},
                                   {"first_difference", first_difference},
                                   {"tensors", std::move(tensors)}});
  return parting == results.end() ? succeeded : failed;
}

}  // namespace runner::tools
