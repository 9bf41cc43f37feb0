#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <typeindex>
#include <unordered_map>

#include "runner/kernel.h"
#include "src/base/fork.h"
#include "src/base/thread_pool.h"
#include "src/cache/shared_cache.h"

namespace runner {
class DiskStore;
}

namespace runner::detail {

class Ranks;

/// The services that a context offers to the built-in kernels. Nothing here may own the context.
struct KernelServices {
  /// The context's single instance of T, such as a library's handle. It is created on first use.
  template <class T>
  std::shared_ptr<T> resource() {
    const std::scoped_lock lock(mutex);
    std::shared_ptr<void>& slot = resources[typeid(T)];
    if (slot == nullptr) slot = std::make_shared<T>();
    return std::static_pointer_cast<T>(slot);
  }

  /// Caches a library's plan, which is slow to build and serves many cases. `build` may return
  /// null.
  template <class T, class Build>
  std::shared_ptr<const T> library_plan(const std::string& key, const Build& build) {
    constexpr std::size_t capacity = 512;
    return std::static_pointer_cast<const T>(plans.get(key, capacity, plan_tally, build));
  }

  DiskStore* disk = nullptr;  ///< Null without a CACHE_DIR.
  Ranks* ranks = nullptr;     ///< Null without a communicator.
  bool may_capture = false;
  ThreadPool pool;
  Mutex mutex;
  std::unordered_map<std::type_index, std::shared_ptr<void>> resources;
  Tally plan_tally;
  SharedCache<std::shared_ptr<const void>> plans;
};

}  // namespace runner::detail
