#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>

#include "measure/memory_problems.h"
#include "runner/mem_solver.h"

namespace runner::mem {
namespace {

using generate::Buffers;
using testing::HasSubstr;

std::string complaint(const Buffers& buffers, const std::vector<Bytes>& offsets, Bytes height,
                      Bytes alignment = 1) {
  return validate(buffers, {.offsets = offsets, .height = height}, alignment).value_or("sound");
}

TEST(MemValidate, AcceptsBuffersThatOnlyTouch) {
  EXPECT_EQ(complaint({{0, 2, 4}, {2, 3, 4}, {0, 3, 4}, {0, 3, 0}}, {0, 0, 4, 2}, 8), "sound");
}

TEST(MemValidate, NamesEachKindOfFault) {
  const Buffers two = {{0, 2, 4}, {1, 3, 4}};
  EXPECT_EQ(complaint(two, {0, 3}, 8), "buffers 0 at [0, 4) and 1 at [3, 7) overlap at time 1");
  EXPECT_THAT(complaint(two, {0, 4}, 7), HasSubstr("beyond the height 7"));
  EXPECT_THAT(complaint(two, {0, std::numeric_limits<Bytes>::max()}, 8), HasSubstr("beyond"));
  EXPECT_THAT(complaint(two, {-4, 0}, 8), HasSubstr("offset -4 is negative"));
  EXPECT_THAT(complaint(two, {0, 4}, 8, 8), HasSubstr("4 is not a multiple of 8"));
  EXPECT_THAT(complaint(two, {0}, 8), HasSubstr("1 offsets for 2 buffers"));
  EXPECT_THAT(complaint(two, {0, 4}, 8, 0), HasSubstr("alignment 0"));
  EXPECT_THAT(complaint({{1, 1, 4}}, {0}, 8), HasSubstr("upper 1"));
  EXPECT_THAT(complaint({{0, 1, -4}}, {0}, 8), HasSubstr("size -4"));
}

TEST(MemValidate, AgreesWithComparingEveryPair) {
  int verdicts[2] = {};
  for (int seed = 0; seed < 3000; ++seed) {
    generate::Random random(seed);
    const Buffers buffers = generate::scattered(random, 12, 20, 6, 9);
    Solution solution = solve(buffers, {.strategy = Strategy::first_fit, .alignment = 1});
    solution.offsets[random.between(0, 11)] = random.between(0, solution.height);
    solution.height += 9;
    const auto& at = solution.offsets;
    bool overlap = false;
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      for (std::size_t j = 0; j < i; ++j) {
        const Buffer &a = buffers[i], &b = buffers[j];
        overlap |= std::max(a.lower, b.lower) < std::min(a.upper, b.upper) &&
                   std::max(at[i], at[j]) < std::min(at[i] + a.size, at[j] + b.size);
      }
    }
    ASSERT_EQ(validate(buffers, solution, 1).has_value(), overlap) << seed;
    ++verdicts[overlap];
  }
  EXPECT_GT(verdicts[false], 500);
  EXPECT_GT(verdicts[true], 500);
}

}  // namespace
}  // namespace runner::mem
