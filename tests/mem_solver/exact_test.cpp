#include <gtest/gtest.h>

#include <limits>

#include "measure/memory_problems.h"
#include "runner/mem_solver.h"

namespace runner::mem {
namespace {

using generate::Buffers;
using generate::Random;

/// Drops the buffers one by one onto those before them, in every order that could still win. Any
/// placement is matched or beaten by dropping its buffers in order of offset.
void drop_all(const Buffers& buffers, std::vector<Bytes>& tops, Bytes last, Bytes height,
              Bytes& least) {
  if (height >= least) return;
  bool done = true;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (tops[i] >= 0) continue;
    done = false;
    Bytes offset = 0;
    for (std::size_t j = 0; j < buffers.size(); ++j) {
      if (buffers[i].lower < buffers[j].upper && buffers[j].lower < buffers[i].upper) {
        offset = std::max(offset, tops[j]);
      }
    }
    if (offset < last) continue;
    tops[i] = offset + buffers[i].size;
    drop_all(buffers, tops, offset, std::max(height, tops[i]), least);
    tops[i] = -1;
  }
  if (done) least = height;
}

Bytes brute_force(const Buffers& buffers) {
  std::vector<Bytes> tops(buffers.size(), -1);
  Bytes least = std::numeric_limits<Bytes>::max();
  drop_all(buffers, tops, 0, 0, least);
  return least;
}

Solution search(const Buffers& buffers, std::optional<Bytes> capacity = std::nullopt) {
  Solution solution =
      solve(buffers, {.strategy = Strategy::exact, .alignment = 1, .capacity = capacity});
  EXPECT_EQ(validate(buffers, solution, 1), std::nullopt);
  return solution;
}

/// The same load at every moment. Only such problems often need more than their lower bound.
Buffers saturated(Random& random, int count, Bytes load) {
  Buffers buffers;
  Bytes free = load;
  for (Time now = 0; std::ssize(buffers) < count; ++now) {
    for (const Buffer& buffer : buffers) free += buffer.upper == now ? buffer.size : 0;
    while (free > 0 && std::ssize(buffers) < count) {
      const Bytes size = std::min(free, random.between(load / 4, 2 * load / 3));
      buffers.push_back({now, now + random.between(1, 3), size});
      free -= size;
    }
  }
  return buffers;
}

TEST(MemExact, AgreesWithBruteForce) {
  int above_bound = 0;
  int easy = 0;
  for (int seed = 0; seed < 20'000; ++seed) {
    Random random(seed);
    const Buffers buffers = saturated(random, 9, random.between(4, 12));
    // A valid placement at the lower bound is its own proof, so a few of those are enough.
    const Solution greedy = solve(buffers, {.strategy = Strategy::greedy, .alignment = 1});
    if (greedy.status == Status::optimal && ++easy > 50) continue;

    SCOPED_TRACE(seed);
    const Bytes least = brute_force(buffers);
    const Solution solution = search(buffers);
    ASSERT_EQ(solution.height, least);
    ASSERT_EQ(solution.status, Status::optimal);
    ASSERT_EQ(search(buffers, least).height, least);
    ASSERT_EQ(search(buffers, least - 1).status, Status::impossible);
    above_bound += least > solution.lower_bound;
  }
  EXPECT_GE(above_bound, 10) << "too few cases needed a proof by search";
}

TEST(MemExact, MirroringAndShufflingKeepTheLeastHeight) {
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Buffers buffers = saturated(random, 30, random.between(6, 20));
    const Solution solution = search(buffers);
    ASSERT_EQ(solution.status, Status::optimal);
    ASSERT_EQ(search(generate::mirrored(buffers)).height, solution.height);
    ASSERT_EQ(search(generate::shuffled(random, buffers)).height, solution.height);
  }
}

TEST(MemExact, FitsProblemsThatFitByConstruction) {
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Bytes capacity = random.between(10, 60);
    ASSERT_LE(search(generate::tight(random, 24, capacity, seed % 10), capacity).height, capacity);
  }
}

TEST(MemExact, ACapacityBelowTheLowerBoundIsImpossibleForEveryStrategy) {
  const Buffers buffers = {{0, 2, 256}, {1, 3, 256}};
  for (Strategy strategy : {Strategy::automatic, Strategy::none, Strategy::first_fit,
                            Strategy::greedy, Strategy::exact}) {
    EXPECT_EQ(solve(buffers, {.strategy = strategy, .capacity = 511}).status, Status::impossible);
    EXPECT_EQ(solve(buffers, {.strategy = strategy, .capacity = 512}).status, Status::optimal);
  }
}

TEST(MemExact, AStrategyWithoutSearchDoesNotClaimImpossibility) {
  const Buffers buffers = {{0, 1, 256}, {1, 2, 256}};
  EXPECT_EQ(solve(buffers, {.strategy = Strategy::none, .capacity = 256}).status, Status::too_high);
  EXPECT_EQ(solve(buffers, {.strategy = Strategy::none, .capacity = 512}).status, Status::fits);
}

TEST(MemExact, GivesUpAtTheTimeLimitWithASoundPlacement) {
  Random random(1);
  const Buffers buffers = generate::tight(random, 3000, 1 << 20, 2);
  const std::chrono::nanoseconds instant(1);
  for (const Options& options : {Options{Strategy::exact, 1, std::nullopt, instant},
                                 Options{Strategy::exact, 1, 1 << 20, instant},
                                 Options{Strategy::automatic, 1, 1 << 20, instant}}) {
    const Solution solution = solve(buffers, options);
    EXPECT_EQ(solution.status, Status::gave_up);
    EXPECT_EQ(validate(buffers, solution, 1), std::nullopt);
  }
}

}  // namespace
}  // namespace runner::mem
