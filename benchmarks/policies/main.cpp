// Fits and judges the policies that choose kernels in an untuned plan. Each command reads lines
// from stdin, or writes them to stdout. docs/internals/contributing.md has the steps.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <iostream>

#include "benchmarks/policies/fit.h"
#include "runner/runner.h"
#include "src/base/format.h"

namespace runner::policies {
namespace {

void draw(const std::string& family, int count, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  for (int i = 0; i < count; ++i) std::cout << family_named(family).draw(random).line() << '\n';
}

void measure() {
  const Context context({.device = Device::cuda()});
  for (std::string line; std::getline(std::cin, line);)
    std::cout << Measurement::take(context, Sample::parse(line)).line() << '\n' << std::flush;
}

/// Prints how much longer the default choices take than the best ones.
void judge(bool refitted) {
  std::map<std::string, std::vector<std::pair<double, std::string>>> ratios;
  for (const Measurement& measured : Measurement::read(std::cin)) {
    const std::string choice = refitted ? preferred(measured) : measured.planned;
    ratios[measured.sample.family].emplace_back(measured.microseconds.at(choice) / measured.best(),
                                                measured.sample.line());
  }
  std::cout << "| family | cases | geometric mean | 9th decile | worst | the worst case |\n| --- | "
               "--- | --- | --- | --- | --- |\n";
  for (auto& [family, own] : ratios) {
    std::ranges::sort(own);
    double logs = 0;
    for (const auto& entry : own) logs += std::log(entry.first);
    std::cout << text("| {} | {} | {:.3f} | {:.2f} | {:.2f} | {} |\n", family, own.size(),
                      std::exp(logs / static_cast<double>(own.size())),
                      own[own.size() * 9 / 10].first, own.back().first, own.back().second);
  }
}

int run(int argc, char** argv) {
  CLI::App app("Fits and judges the policies that choose kernels.");
  app.require_subcommand(1);
  std::string family;
  int count = 100;
  std::uint64_t seed = 1;
  bool refitted = false;
  CLI::App* drawing = app.add_subcommand("draw", "Prints random cases of a family.");
  drawing
      ->add_option("family", family,
                   "linear, conv, depthwise, grouped, general_conv, attention, norm or group_norm")
      ->required();
  drawing->add_option("--count", count);
  drawing->add_option("--seed", seed);
  drawing->callback([&] { draw(family, count, seed); });
  app.add_subcommand("measure", "Times every choice of each case on the GPU.")->callback(measure);
  app.add_subcommand("fit", "Prints the coefficients that fit the measurements.")->callback([] {
    std::cout << fit(Measurement::read(std::cin));
  });
  CLI::App* judging =
      app.add_subcommand("judge", "Compares the default choices with the best measured ones.");
  judging->add_flag("--refitted", refitted,
                    "Take the choices of this build's cost models, not those that were planned.");
  judging->callback([&] { judge(refitted); });
  CLI11_PARSE(app, argc, argv);
  return 0;
}

}  // namespace
}  // namespace runner::policies

int main(int argc, char** argv) try {
  return runner::policies::run(argc, argv);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
