#include <cstdlib>
#include <new>

#include "reliability/model.h"

// Fails each of the host's allocations in turn, by standing in for operator new.
namespace {

/// How many more of this thread's allocations succeed. Negative for all.
thread_local std::int64_t countdown = -1;
std::atomic<std::int64_t> live_blocks = 0;

void* take(std::size_t bytes, std::size_t alignment = alignof(std::max_align_t)) noexcept {
  void* data = nullptr;
  if (countdown >= 0) {
    if (countdown-- == 0) return nullptr;
  }
  if (posix_memalign(&data, std::max(alignment, sizeof(void*)), std::max<std::size_t>(bytes, 1)) !=
      0)
    return nullptr;
  ++live_blocks;
  return data;
}

void* or_throw(void* data) { return data != nullptr ? data : throw std::bad_alloc(); }

[[gnu::noinline]] void give_back(void* data) noexcept {
  if (data != nullptr) --live_blocks;
  std::free(data);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the library's are reserved.
void* operator new(std::size_t bytes) { return or_throw(take(bytes)); }
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return take(bytes);
}
void* operator new(std::size_t bytes, std::align_val_t to) {
  return or_throw(take(bytes, static_cast<std::size_t>(to)));
}
void* operator new(std::size_t bytes, std::align_val_t to, const std::nothrow_t& /*tag*/) noexcept {
  return take(bytes, static_cast<std::size_t>(to));
}
void operator delete(void* data) noexcept { give_back(data); }
void operator delete(void* data, std::size_t /*bytes*/) noexcept { give_back(data); }
void operator delete(void* data, std::align_val_t /*to*/) noexcept { give_back(data); }
void operator delete(void* data, std::size_t /*bytes*/, std::align_val_t /*to*/) noexcept {
  give_back(data);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace runner::test {
namespace {

TEST(HostMemory, EachAllocationMayFailAndLeavesTheRunnerSound) {
  const Graph graph = small_model();
  std::string expected;
  std::int64_t failures = 0;
  const auto trial = [&](std::int64_t successes) {
    // The process's tiers would keep what an earlier trial has chosen.
    const Context context({.device = Device::cpu(), .cache_local = 0, .cache_global = 0});
    const OpsRunner runner(context, graph);
    const Tensor x = random(context, DType::f32, {1, 2, 16}, 1);
    countdown = successes;
    try {
      static_cast<void>(serve(runner, x));
    } catch (const Error& error) {
      ++failures;
      EXPECT_EQ(error.code(), Code::memory) << error.what();
    }
    const bool planted = countdown < 0;
    countdown = -1;
    const std::string result = bits_of(serve(runner, x));
    if (expected.empty()) expected = result;
    EXPECT_TRUE(result == expected) << "after allocation " << successes;
    return planted;
  };

  trial(-1);
  const std::int64_t before = live_blocks;
  for (std::int64_t successes = 0; trial(successes) && !HasFailure(); ++successes) {
    ASSERT_EQ(live_blocks, before) << "allocation " << successes << " leaves a leak";
  }
  EXPECT_GT(failures, 100);
  std::puts(text("{} allocations were failed", failures).c_str());
}

}  // namespace
}  // namespace runner::test
