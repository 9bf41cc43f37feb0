#include "src/runner/plan/schedule.h"

#include <bitset>
#include <random>

#include "runner/fixtures.h"

namespace runner::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

/// Layers of one large task each, which also needs a chain of three small ones.
std::vector<Task> layers_with_side_chains(std::size_t layers) {
  std::vector<Task> tasks;
  for (std::size_t layer = 0; layer < layers; ++layer) {
    const std::size_t first = tasks.size();
    tasks.insert(
        tasks.end(),
        {{4}, {4, 0, true, {first}}, {4, 0, true, {first + 1}}, {50, 0, true, {first + 2}}});
    if (layer > 0) tasks.back().needs.push_back(first - 1);
  }
  return tasks;
}

TEST(Schedule, SmallIndependentChainsLeaveTheMainLane) {
  const std::vector<ScheduledTask> placed = schedule(layers_with_side_chains(2));
  ASSERT_EQ(placed.size(), 8);
  for (std::size_t i = 0; i < placed.size(); ++i)
    EXPECT_EQ(placed[i].lane, i >= 4 && i < 7 ? 1 : 0) << i;
  EXPECT_THAT(placed[7].waits_for, ElementsAre(6));
  EXPECT_EQ(placed[4].earliest, 0);
  EXPECT_EQ(placed[4].latest, 7);
}

TEST(Schedule, AChainOrLargeOrPinnedTasksStayInOneLane) {
  EXPECT_THAT(schedule(layers_with_side_chains(1)), IsEmpty());
  EXPECT_THAT(schedule({{50}, {50}, {50}}), IsEmpty());
  EXPECT_THAT(schedule({{50}, {9, 0, false}}), IsEmpty());
  EXPECT_THAT(schedule({{50}, {9, std::size_t{1} << 30U}}), IsEmpty());
}

TEST(Schedule, TasksThatMayOverlapHaveOverlappingLives) {
  std::mt19937 random(1);
  int with_lanes = 0;
  for (int round = 0; round < 200; ++round) {
    std::vector<Task> tasks(30);
    for (std::size_t i = 0; i < tasks.size(); ++i) {
      tasks[i].microseconds = random() % 4 == 0 ? 30 : 4;
      for (auto left = i == 0 ? 0 : random() % 3; left > 0; --left)
        tasks[i].needs.push_back(random() % i);
    }
    const std::vector<ScheduledTask> placed = schedule(tasks);
    if (placed.empty()) continue;
    ++with_lanes;
    std::vector<std::bitset<30>> before(tasks.size());
    for (std::size_t i = 0; i < tasks.size(); ++i) {
      for (std::size_t j = 0; j < i; ++j) {
        if (placed[j].lane == placed[i].lane || std::ranges::count(placed[i].waits_for, j) > 0)
          (before[i] |= before[j]).set(j);
      }
      for (const std::size_t need : tasks[i].needs) ASSERT_TRUE(before[i][need]);
      for (std::size_t j = 0; j < i; ++j)
        ASSERT_TRUE(before[i][j] || placed[i].earliest <= placed[j].latest);
    }
  }
  EXPECT_GT(with_lanes, 100);
}

using Lanes = OnEachDevice;

TEST_P(Lanes, GiveTheSameBitsAndYieldToAWorkspaceLimit) {
  const Context context({.device = device(), .launch = Launch::graph});
  Graph graph;
  Value x = graph.input("x", DType::f32, {64, 256});
  const Value side = graph.input("side", DType::f32, {64, 256});
  for (int layer = 0; layer < 12; ++layer) {
    const Value weight =
        graph.constant(text("w{}", layer), random(context, DType::f32, {256}, layer));
    const Value gate = graph.add(ops::Cumsum{0}, {graph.add(ops::RmsNorm{}, {side, weight})});
    for (int step = 0; step < 4; ++step) x = graph.add(ops::Cumsum{step % 2}, {x});
    x = graph.add(ops::RmsNorm{}, {graph.add(ops::Add{}, {x, gate})});
  }
  graph.output("y", x);
  const TensorList inputs{random(context, DType::f32, {64, 256}, 20),
                          random(context, DType::f32, {64, 256}, 21)};
  const OpsRunner serial(Context({.device = device(), .launch = Launch::stream}), graph);
  const std::size_t serial_bytes = serial.setup(inputs).workspace_bytes();
  const Floats wanted = serial.run(inputs)[0].to_vector<float>();
  const OpsRunner runner(context, graph);
  EXPECT_EQ(runner.setup(inputs).workspace_bytes() > serial_bytes, device().is_cuda());
  for (int run = 0; run < 20; ++run) ASSERT_EQ(runner.run(inputs)[0].to_vector<float>(), wanted);
  const OpsRunner limited(Context({.device = device(), .workspace_limit = serial_bytes}), graph);
  EXPECT_EQ(limited.run(inputs)[0].to_vector<float>(), wanted);
}
INSTANTIATE_ON_EACH_DEVICE(Lanes);

}  // namespace
}  // namespace runner::test
