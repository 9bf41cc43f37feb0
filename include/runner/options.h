#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runner/communicator.h"
#include "runner/device.h"
#include "runner/export.h"
#include "runner/mem_solver.h"

namespace runner {

enum class LogLevel : std::uint8_t { trace, debug, info, warn, error, off };

enum class Launch : std::uint8_t {
  automatic,  ///< Launches new addresses directly, and replays a CUDA graph once they recur.
  stream,     ///< Captures only to time choices, with `Tune::measure`.
  graph,      ///< Captures at once.
};

enum class Tune : std::uint8_t { heuristic, measure };

/// Where to wait, and blame an asynchronous fault on what has just run.
enum class Sync : std::uint8_t { off, kernel, op, graph };

/// What to do when a kernel writes Inf or NaN.
enum class Overflow : std::uint8_t { off, warn, stop };

enum class DumpWhen : std::uint8_t { both, before, after };
enum class DumpWhat : std::uint8_t { data, stats };

/// Run numbers, with both ends included.
struct RunRange {
  std::uint64_t first = 0;
  std::uint64_t last = first;
};

class Observer;

/// Pins a kernel or one of its choices for the nodes that match a pattern.
struct Force {
  std::string pattern;  ///< A glob on a node's path or its op's name.
  std::string choice;   ///< "kernel", "choice" or "kernel:choice".
};

/// Supplies memory on the context's device, aligned to 256 bytes. Called from any thread. The
/// memory must be ready for any stream; the library releases its own only after waiting for its
/// work.
class RUNNER_API Allocator {
 public:
  virtual ~Allocator();
  /// Returns null, or throws, if there is no memory.
  virtual void* allocate(std::size_t bytes) = 0;
  virtual void release(void* data, std::size_t bytes) noexcept = 0;
};

/// How a context works. A file named by OPSRUNNER_CONFIG overrides these, and the environment
/// overrides both. docs/reference/settings.md explains each.
struct Options {
  Device device = Device::best();
  std::shared_ptr<Allocator> allocator{};
  /// Takes the log's messages in place of stderr.
  std::function<void(LogLevel, std::string_view)> log_callback{};
  /// The ranks that collective ops run over. It must be on `device`.
  std::optional<Communicator> communicator{};

  LogLevel log = LogLevel::warn;
  std::string log_file{};
  Launch launch = Launch::automatic;
  bool dependent_launch = true;
  bool fuse = true;
  bool tf32 = false;
  mem::Strategy mem_solver = mem::Strategy::automatic;
  Tune tune = Tune::heuristic;
  bool deterministic = false;
  std::vector<Force> force{};
  std::optional<std::size_t> workspace_limit{};
  std::size_t cache_plans = 64;
  std::size_t cache_local = 1024;
  std::size_t cache_global = 16384;
  std::string cache_dir{};

  // The probes, which docs/guides/debugging.md shows at work.
  Sync sync = Sync::off;
  Overflow overflow = Overflow::off;
  std::string dump{};
  std::vector<std::string> dump_nodes{};
  std::vector<RunRange> dump_runs{};
  DumpWhen dump_when = DumpWhen::both;
  DumpWhat dump_what = DumpWhat::data;
  bool verify = false;
  bool guard = false;
  std::string trace{};
  bool nvtx = false;
  std::vector<std::shared_ptr<Observer>> observers{};
};

struct SettingInfo {
  std::string name;  ///< As in a settings file; the environment has OPSRUNNER_ and capitals.
  std::string values;
  std::string initial;
  std::string help;
};

RUNNER_API std::vector<SettingInfo> list_settings();

/// Sets one option from text, as the environment would.
RUNNER_API void set_option(Options& options, std::string_view name, std::string_view value);

}  // namespace runner
