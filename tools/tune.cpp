#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "measure/tables.h"
#include "measure/timing.h"
#include "src/base/escape.h"
#include "src/base/format.h"
#include "tools/contexts.h"
#include "tools/inputs.h"
#include "tools/json_reports.h"

namespace runner::tools {
namespace {

/// Redraws one line on a terminal. A log gets a line only when the bar grows.
class ProgressBar {
 public:
  void operator()(std::size_t done, std::size_t total, std::string_view what) {
    const std::size_t filled = total == 0 ? width : width * std::min(done, total) / total;
    if (!terminal_ && filled == shown_) return;
    shown_ = filled;
    const std::string line =
        text("[{:<{}}] {}/{} {}", std::string(filled, '#'), width, done, total, what.substr(0, 44));
    std::cerr << (terminal_ ? "\r\033[K" : "") << line << (terminal_ && done < total ? "" : "\n");
  }

 private:
  static constexpr std::size_t width = 20;
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  std::optional<std::size_t> shown_;
};

}  // namespace

int tune_command(const Flags& flags) {
  Model model(flags, WeightUse::shapes);
  // Through the environment, which would otherwise have the last word.
  setenv("OPSRUNNER_TUNE", "measure", 1);
  const Context context = make_context(flags);
  const std::string& folder = context.options().cache_dir;
  if (folder.empty()) {
    fail(Code::argument,
         "tune keeps its results in a folder; pass --cache-dir DIR or set OPSRUNNER_CACHE_DIR");
  }
  std::error_code error;
  if (std::filesystem::create_directories(folder, error)) {
    // As when the library makes it: its entries hold code that will run.
    std::filesystem::permissions(folder, std::filesystem::perms::others_write,
                                 std::filesystem::perm_options::remove, error);
  }
  if (error || access(folder.c_str(), W_OK | X_OK) != 0) {
    fail(Code::io, "{}: cannot write to this folder", folder);
  }
  const auto [graph, runner] = model.load(context);

  const Stopwatch watch;
  const std::size_t workspace = runner.prepare(dimension_ranges(model, graph), ProgressBar());
  const double seconds = watch.seconds();
  const CacheCounters disk = context.statistics().disk;
  if (disk.hits + disk.misses == 0) std::cerr << "opsrunner: no kernel had candidates to measure\n";
  if (flags.json) {
    std::cout << tune_json(graph, context.device(), folder, seconds, disk, workspace);
  } else {
    std::cout << text("{} on {}: tuned in {:.1f} s\n", escape_controls(graph.name()),
                      context.device(), seconds)
              << text("{} had {} of the {} choices that were looked up\n", escape_controls(folder),
                      disk.hits, disk.hits + disk.misses)
              << text("workspace for every shape in range: {} bytes ({})\n", workspace,
                      format_bytes(workspace));
  }
  return succeeded;
}

}  // namespace runner::tools
