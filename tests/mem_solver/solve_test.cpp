#include <gtest/gtest.h>

#include <limits>
#include <map>

#include "measure/memory_problems.h"
#include "runner/mem_solver.h"
#include "support/errors.h"

namespace runner::mem {
namespace {

using generate::Buffers;
using generate::Random;

constexpr Strategy strategies[] = {Strategy::none, Strategy::first_fit, Strategy::greedy,
                                   Strategy::automatic, Strategy::exact};

Bytes rounded(Bytes size, Bytes alignment) {
  return (size + alignment - 1) / alignment * alignment;
}

Bytes peak(const Buffers& buffers, Bytes alignment) {
  Bytes most = 0;
  for (const Buffer& born : buffers) {
    Bytes live = 0;
    for (const auto& [lower, upper, size] : buffers) {
      if (lower <= born.lower && born.lower < upper) live += rounded(size, alignment);
    }
    most = std::max(most, live);
  }
  return most;
}

TEST(MemSolve, EveryStrategyIsSoundAndNoWorseThanTheOneBefore) {
  constexpr Bytes alignments[] = {1, 3, 64, 256};
  for (int seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Bytes alignment = alignments[seed % 4];
    const Time horizon = random.one_in(2) ? 20 : 1'000'000'000'000;
    const Buffers buffers = generate::scattered(random, seed % 25, horizon, horizon / 3, 2000);
    Bytes previous = 0;
    for (const Buffer& buffer : buffers) previous += rounded(buffer.size, alignment);
    for (const Strategy strategy : strategies) {
      const Solution solution = solve(buffers, {.strategy = strategy, .alignment = alignment});
      ASSERT_EQ(validate(buffers, solution, alignment), std::nullopt);
      ASSERT_EQ(solution.lower_bound, peak(buffers, alignment));
      ASSERT_GE(solution.height, solution.lower_bound);
      ASSERT_LE(solution.height, previous);
      previous = solution.height;
    }
  }
}

TEST(MemSolve, NoneReusesNothing) {
  const Solution solution = solve(Buffers{{0, 1, 1}, {1, 2, 257}}, {.strategy = Strategy::none});
  EXPECT_EQ(solution.offsets, (std::vector<Bytes>{0, 256}));
  EXPECT_EQ(solution.height, 768);
}

// Long lives among many sections reach the inner levels of the occupancy tree.
TEST(MemSolve, FirstFitTakesTheLowestFreeOffset) {
  for (const Time longest : {10, 300, 3000}) {
    Random random(longest);
    Buffers buffers = generate::scattered(random, 2000, 3000, 20, 100);
    for (Buffer& buffer : buffers) {
      buffer.size += 1;
      if (random.one_in(10)) buffer.upper += random.between(0, longest);
    }
    std::ranges::stable_sort(buffers, {}, &Buffer::lower);
    const Solution solution = solve(buffers, {.strategy = Strategy::first_fit, .alignment = 1});
    std::map<Bytes, Buffer> live;
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      std::erase_if(live,
                    [&](const auto& entry) { return entry.second.upper <= buffers[i].lower; });
      Bytes lowest = 0;
      for (const auto& [offset, other] : live) {
        if (offset - lowest >= buffers[i].size) break;
        lowest = offset + other.size;
      }
      ASSERT_EQ(solution.offsets[i], lowest) << i;
      live[lowest] = buffers[i];
    }
    EXPECT_EQ(validate(buffers, solve(buffers, {.alignment = 1}), 1), std::nullopt);
  }
}

TEST(MemSolve, TransformersLandWithinOnePercentAtAnyDepth) {
  for (int seed = 0; seed < 300; ++seed) {
    for (const int layers : {4, 32}) {
      Random random(seed);
      const Buffers buffers = generate::transformer(random, layers);
      const Solution solution = solve(buffers);
      ASSERT_EQ(validate(buffers, solution), std::nullopt) << seed;
      ASSERT_LE(solution.height * 100, solution.lower_bound * 101) << seed;
    }
  }
}

TEST(MemSolve, AutomaticRepeatsWhateverTheTimeLimit) {
  Random random(3);
  const Buffers buffers = generate::tight(random, 100, 1 << 20, 5);
  const Solution solution = solve(buffers);
  ASSERT_GT(solution.height, solution.lower_bound) << "the search must use up its budget";
  EXPECT_EQ(solve(buffers, {.time_limit = std::chrono::nanoseconds(1)}).offsets, solution.offsets);
}

TEST(MemSolve, PlacesManyBuffers) {
  Random random(1);
  const Buffers buffers = generate::shuffled(random, generate::layered(random, 20'000));
  const Solution solution = solve(buffers);
  EXPECT_EQ(validate(buffers, solution), std::nullopt);
  EXPECT_LT(solution.height, solve(buffers, {.strategy = Strategy::first_fit}).height);
}

TEST(MemSolve, TakesTheExtremesOfTimeAndSize) {
  constexpr Time last = std::numeric_limits<Time>::max();
  constexpr Bytes huge = Bytes{1} << 60;
  const Buffers buffers = {{-last - 1, last, huge}, {0, last, huge + 1}, {-1, 0, huge + 1}};
  const Solution solution = solve(buffers, {.alignment = 1, .capacity = last});
  EXPECT_EQ(validate(buffers, solution, 1), std::nullopt);
  EXPECT_EQ(solution.height, 2 * huge + 1);
}

TEST(MemSolve, RefusesBadInput) {
  const Buffers good = {{0, 1, 1}};
  const Buffers empty_life = {{0, 1, 1}, {5, 5, 1}};
  const Buffers negative = {{0, 1, -1}};
  const Buffers one_too_large = {{0, 1, std::numeric_limits<Bytes>::max()}};
  const Buffers sum_too_large(2, {0, 1, Bytes{1} << 61});
  EXPECT_ERROR(solve(empty_life), Code::argument, "buffer 1", "upper 5", "lower 5");
  EXPECT_ERROR(solve(negative), Code::argument, "size -1");
  EXPECT_ERROR(solve(one_too_large), Code::limit, "overflows");
  EXPECT_ERROR(solve(sum_too_large), Code::limit, "buffer 1", "overflows");
  EXPECT_ERROR(solve(good, {.alignment = 0}), Code::argument, "alignment 0");
  EXPECT_ERROR(solve(good, {.capacity = -1}), Code::argument, "capacity -1");
  EXPECT_ERROR(solve(good, {.time_limit = std::chrono::seconds(0)}), Code::argument, "time limit");
}

}  // namespace
}  // namespace runner::mem
