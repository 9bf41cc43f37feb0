#include <gtest/gtest.h>

#include <cstdlib>

#include "measure/memory_problems.h"
#include "runner/mem_csv.h"

namespace runner::mem {
namespace {

// Six of MiniMalloc's "challenging" benchmarks (Michael D. Moffitt, ASPLOS 2023).
TEST(MemHardProblems, FitAsGivenMirroredAndShuffled) {
  const char* given_folder = std::getenv("MEM_PROBLEMS");
  if (given_folder == nullptr) GTEST_SKIP() << "needs MiniMalloc's problems, in MEM_PROBLEMS";
  const std::filesystem::path folder = given_folder;
  constexpr Bytes wanted_capacity = 1'048'576;
  generate::Random random(1);
  for (const char* name : {"A.csv", "C.csv", "E.csv", "G.csv", "I.csv", "K.csv"}) {
    const generate::Buffers given = read_csv(folder / name).buffers;
    for (const auto& buffers : {given, generate::shuffled(random, generate::mirrored(given))}) {
      const Solution solution = solve(buffers, {.alignment = 1, .capacity = wanted_capacity});
      EXPECT_EQ(validate(buffers, solution, 1), std::nullopt) << name;
      EXPECT_LE(solution.height, wanted_capacity) << name;
    }
  }
}

}  // namespace
}  // namespace runner::mem
