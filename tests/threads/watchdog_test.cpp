#include "src/device/watchdog.h"

#include <gtest/gtest.h>

#include <future>

namespace runner::test {
namespace {

using namespace std::chrono_literals;

TEST(Watchdog, TellsOnlyOfACallThatOutlastsTheLimit) {
  std::promise<void> told;
  const std::future<void> telling = told.get_future();
  Watchdog watchdog(500ms, [&] { told.set_value(); });
  {
    const Watchdog::Watch quick(&watchdog);
  }
  EXPECT_EQ(telling.wait_for(700ms), std::future_status::timeout) << "nothing is being watched";

  const Watchdog::Watch outer(&watchdog);
  for (int step = 0; step < 70; ++step) {
    const Watchdog::Watch inner(&watchdog);
    ASSERT_EQ(telling.wait_for(10ms), std::future_status::timeout) << "there is progress";
  }
  EXPECT_EQ(telling.wait_for(60s), std::future_status::ready);
}

}  // namespace
}  // namespace runner::test
