// The memory solver's speed and quality, in CPU time on one core.
//
//     opsrunner_mem_solver_bench [PROBLEM.csv ...]
//
// Each problem that is given must fit in 1,048,576 bytes.

#include <cstdio>
#include <ctime>
#include <filesystem>
#include <string>

#include "measure/memory_problems.h"
#include "runner/error.h"
#include "runner/mem_csv.h"

namespace runner::mem {
namespace {

using generate::Buffers;
using generate::Random;

constexpr Bytes wanted_capacity = 1'048'576;
constexpr std::chrono::seconds most_time(5);

double cpu_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

struct Run {
  Solution solution;
  double solve_seconds = 0;
  double validate_seconds = 0;

  [[nodiscard]] double excess_percent() const {
    return 100.0 * static_cast<double>(solution.height - solution.lower_bound) /
           static_cast<double>(solution.lower_bound);
  }
};

Run measure(const Buffers& buffers, const Options& options = {}) {
  const double start = cpu_seconds();
  Solution solution = solve(buffers, options);
  const double solved = cpu_seconds();
  const auto complaint = validate(buffers, solution, options.alignment);
  const double validated = cpu_seconds();
  if (complaint) throw Error(Code::internal, *complaint);
  return {std::move(solution), solved - start, validated - solved};
}

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values[static_cast<std::size_t>(share * static_cast<double>(values.size() - 1))];
}

void bench_transformers() {
  constexpr int graphs = 2000;
  std::puts("layers  buffers  median us  99% us  worst us  validate us  at bound  worst excess");
  for (const int layers : {8, 16, 32}) {
    std::vector<double> solves;
    std::vector<double> validations;
    std::vector<double> excesses;
    std::size_t count = 0;
    for (int seed = 0; seed < graphs; ++seed) {
      Random random(seed);
      const Buffers buffers = generate::transformer(random, layers);
      const Run run = measure(buffers);
      count += buffers.size();
      solves.push_back(run.solve_seconds * 1e6);
      validations.push_back(run.validate_seconds * 1e6);
      excesses.push_back(run.excess_percent());
    }
    std::printf("%6d %8zu %10.0f %7.0f %9.0f %12.0f %8.1f%% %12.2f%%\n", layers, count / graphs,
                quantile(solves, 0.5), quantile(solves, 0.99), quantile(solves, 1),
                quantile(validations, 0.5),
                100.0 * static_cast<double>(std::ranges::count(excesses, 0.0)) / graphs,
                quantile(excesses, 1));
  }
}

void bench_growth() {
  std::puts("\ngraph          buffers  solve ms  excess");
  const auto report = [](const char* name, const Buffers& buffers) {
    const Run run = measure(buffers);
    std::printf("%-12s %9zu %9.1f %6.1f%%\n", name, buffers.size(), run.solve_seconds * 1e3,
                run.excess_percent());
  };
  for (const int count : {1'000, 10'000, 100'000, 1'000'000}) {
    Random random(1);
    report("transformer", generate::transformer(random, count / 11));
    report("irregular", generate::layered(random, count));
    if (count > 100'000) continue;
    report("dense", generate::scattered(random, count, count, count / 4, 1 << 20));
  }
}

Run fit(const Buffers& buffers) {
  return measure(buffers, {.alignment = 1, .capacity = wanted_capacity, .time_limit = most_time});
}

void bench_family(const std::string& name, const std::vector<Buffers>& family) {
  std::vector<double> times;
  int fitted = 0;
  for (const Buffers& buffers : family) {
    const Run run = fit(buffers);
    if (run.solution.status == Status::impossible)
      throw Error(Code::argument, name + " cannot fit");
    fitted += run.solution.height <= wanted_capacity;
    times.push_back(run.solve_seconds * 1e3);
  }
  std::printf("%-24s %7zu %4d/%-2zu %10.1f %9.1f\n", name.c_str(), family[0].size(), fitted,
              family.size(), quantile(times, 0.5), quantile(times, 1));
  std::fflush(stdout);
}

void bench_file(const std::filesystem::path& path) {
  const Buffers given = read_csv(path).buffers;
  const std::string name = path.stem().string();
  bench_family(name, {given});
  const Solution solution = fit(given).solution;
  if (solution.height > wanted_capacity) return;
  Random random(1);
  std::vector<Buffers> variants;
  for (int i = 0; i < 20; ++i) {
    const Buffers base = i < 10 ? given : generate::perturbed(random, given, solution, 1024);
    variants.push_back(generate::shuffled(random, i % 2 == 0 ? generate::mirrored(base) : base));
  }
  bench_family(name + " reordered", {variants.begin(), variants.begin() + 10});
  bench_family(name + " perturbed", {variants.begin() + 10, variants.end()});
}

void bench_generated(int count, Bytes filled) {
  std::vector<Buffers> family;
  for (int seed = 0; seed < 10; ++seed) {
    Random random(seed);
    family.push_back(generate::tight(random, count, filled, 10));
    for (Buffer& buffer : family.back()) buffer.size *= 1024;
  }
  bench_family("generated " + std::to_string(filled) + "/1024 full", family);
}

}  // namespace
}  // namespace runner::mem

int main(int argc, char** argv) try {
  using namespace runner::mem;
  bench_transformers();
  bench_growth();
  std::puts("\nproblem                  buffers  fitted  median ms  worst ms");
  for (int i = 1; i < argc; ++i) bench_file(argv[i]);
  bench_generated(100, 1024);
  bench_generated(200, 1024);
  bench_generated(300, 980);
  return 0;
} catch (const runner::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
