#include <algorithm>
#include <cmath>
#include <iostream>

#include "measure/tables.h"
#include "src/base/escape.h"
#include "src/base/masks.h"
#include "tools/commands.h"
#include "tools/dumps.h"
#include "tools/json_reports.h"
#include "tools/tolerance.h"

namespace runner::tools {
namespace {

namespace fs = std::filesystem;

/// For dumps without values: the largest gap in min, max or mean, relative to the range.
double error_of_statistics(const JsonField& a, const JsonField& b) {
  const auto field = [](const JsonField& entry, const char* key) {
    const JsonField value = entry.at(key, "a tensor");
    return value.is_null() ? 0 : value.number(key);
  };
  if (field(a, "nan") != field(b, "nan") || field(a, "inf") != field(b, "inf")) return HUGE_VAL;
  double gap = 0;
  for (const char* key : {"min", "max", "mean"})
    gap = std::max(gap, std::abs(field(a, key) - field(b, key)));
  return gap == 0 ? 0 : gap / std::max(std::abs(field(b, "min")), std::abs(field(b, "max")));
}

double error_between(const DumpedTensor& a, const DumpedTensor& b) {
  if (a.entry.at("shape", a.name).dump() != b.entry.at("shape", b.name).dump()) return HUGE_VAL;
  const std::optional<Tensor> first = a.values();
  const std::optional<Tensor> second = b.values();
  if (!first || !second) return error_of_statistics(a.entry, b.entry);
  if (!is_floating(first->dtype()) && !is_floating(second->dtype()))
    return share_that_differs(*first, *second);

  std::vector<float> x = first->to_vector<float>();
  std::vector<float> y = second->to_vector<float>();
  for (std::size_t i = 0; i < std::min(x.size(), y.size()); ++i) {
    if (both_blank(x[i], y[i])) x[i] = y[i] = 0;
  }
  return relative_error(Tensor::from(first->shape(), x), Tensor::from(second->shape(), y));
}

void compare_runs(const fs::path& first, const fs::path& second, const Flags& flags,
                  std::vector<Comparison>& results) {
  const std::string run = text("{}/{}", first.parent_path().filename(), first.filename());
  const std::vector<DumpedTensor> ours = read_run(first);
  const std::vector<DumpedTensor> theirs = read_run(second);
  std::map<std::string, std::size_t> their_places;
  for (std::size_t i = 0; i < theirs.size(); ++i) their_places.emplace(theirs[i].name, i);
  std::size_t our_end = 0;
  std::size_t their_end = 0;
  // What a kernel has rounded reaches the tensors after it, whatever their own types.
  double rounding = tolerance_of(DType::f32);
  for (std::size_t i = 0; i < ours.size(); ++i) {
    const DumpedTensor& tensor = ours[i];
    const auto place = their_places.find(tensor.name);
    if (place == their_places.end()) continue;
    const DumpedTensor& other = theirs[place->second];
    our_end = i + 1;
    their_end = std::max(their_end, place->second + 1);
    if (tensor.is_output || tensor.dtype() != other.dtype()) {
      rounding = std::max({rounding, tolerance_of(tensor.dtype()), tolerance_of(other.dtype())});
    }
    results.push_back({run, tensor, other.node, error_between(tensor, other),
                       flags.tolerance.value_or(is_floating(tensor.dtype()) ? rounding : 0)});
  }
  // Fusion hides tensors in the middle. Those missing at the end were never written.
  if (our_end == 0 || (our_end == ours.size() && their_end == theirs.size())) return;
  const bool theirs_ends = our_end < ours.size();
  const DumpedTensor& next = theirs_ends ? ours[our_end] : theirs[their_end];
  results.push_back(
      {run, next, next.node, HUGE_VAL, 0, theirs_ends ? flags.second_dump : flags.first_dump});
}

void print_text(const std::vector<Comparison>& results, std::size_t parting) {
  constexpr std::size_t context_rows = 4;
  if (parting == results.size()) {
    const auto worst = std::ranges::max_element(results, {}, &Comparison::error);
    std::cout << text(
        "The {} tensors that both dumps hold agree. The largest error is {:.2e}, in '{}'.\n",
        results.size(), worst->error, escape_controls(worst->tensor.name));
    return;
  }
  std::vector<std::vector<std::string>> rows{{"tensor", "error", "tolerance"}};
  for (std::size_t i = parting - std::min(parting, context_rows);
       i < std::min(results.size(), parting + context_rows); ++i) {
    rows.push_back({results[i].tensor.name, text("{:.2e}", results[i].error),
                    text("{:g}", results[i].tolerance), results[i].agrees() ? "" : "differs"});
  }
  const Comparison& first = results[parting];
  const std::string verdict =
      text("The dumps part in {} at '{}', an {} of {}{}{}.", first.run, first.tensor.name,
           first.tensor.is_output ? "output" : "input", first.tensor.node,
           first.other_node == first.tensor.node ? "" : text(" and of {}", first.other_node),
           first.ended_dump.empty() ? "" : text(": {} ends before it", first.ended_dump));
  std::cout << format_table(rows, "lrrl") << '\n' << escape_controls(verdict) << '\n';
}

}  // namespace

int diff_command(const Flags& flags) {
  const auto first = find_runs(flags.first_dump);
  const auto second = find_runs(flags.second_dump);
  std::vector<Comparison> results;
  std::size_t unpaired = first.size() + second.size();
  for (const auto& [key, folder] : first) {
    const auto other = first.size() + second.size() == 2 ? second.begin() : second.find(key);
    if (other == second.end()) continue;
    compare_runs(folder, other->second, flags, results);
    unpaired -= 2;
  }
  if (unpaired > 0)
    std::cerr << text("{} runs are in only one of the dumps, and are not compared\n", unpaired);
  if (results.empty()) {
    fail(Code::argument, "{} and {} have no run and tensor in common", flags.first_dump,
         flags.second_dump);
  }
  const auto parting = std::ranges::find_if_not(results, &Comparison::agrees);
  if (flags.json) {
    std::cout << diff_json(results);
  } else {
    print_text(results, parting - results.begin());
  }
  return parting == results.end() ? succeeded : failed;
}

}  // namespace runner::tools
