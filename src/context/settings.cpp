#include "src/context/settings.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>

#include "src/base/fork.h"
#include "src/base/json.h"
#include "src/base/suggest.h"
#include "src/base/trimmed.h"
#include "src/device/gpu_cap.h"
#include "src/ops/inference.h"

namespace runner {
namespace {

constexpr std::string_view prefix = "OPSRUNNER_";
constexpr std::size_t max_file_bytes = 1 << 20;

using Words = std::vector<std::string>;

/// Lower case, with `dash` for both '-' and '_'.
std::string folded(std::string_view word, char dash) {
  std::string result(word);
  for (char& c : result) {
    c = c == '-' || c == '_' ? dash
                             : static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  return result;
}

std::optional<std::uint64_t> number_in(std::string_view digits) {
  digits = trimmed(digits);
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  return error == std::errc() && end == digits.end() ? std::optional(number) : std::nullopt;
}

struct Setting {
  SettingInfo info;
  /// False for a bad value.
  std::function<bool(Options&, std::string_view)> set;
};

const Options& initial() {
  static constinit Lazy<Options> options;
  return options.get([] { return Options{.device = Device::cpu()}; });
}

/// `words` are in the enum's order.
template <class Enum>
Setting one_of(const char* name, Enum Options::* field, const Words& words, const char* help) {
  return {{name, join(words), words.at(static_cast<std::size_t>(initial().*field)), help},
          [=](Options& options, std::string_view value) {
            const auto found = std::find(words.begin(), words.end(), folded(value, '-'));
            if (found != words.end()) options.*field = static_cast<Enum>(found - words.begin());
            return found != words.end();
          }};
}

Setting flag(const char* name, bool Options::* field, const char* help) {
  return {{name, "on, off", initial().*field ? "on" : "off", help},
          [=](Options& options, std::string_view value) {
            const Words words{"off", "on", "0", "1", "false", "true", "no", "yes"};
            const auto found = std::find(words.begin(), words.end(), folded(value, '-'));
            if (found != words.end()) options.*field = (found - words.begin()) % 2 == 1;
            return found != words.end();
          }};
}

Setting path(const char* name, std::string Options::* field, const char* help) {
  return {{name, "a path", "", help}, [=](Options& options, std::string_view value) {
            options.*field = value;
            return true;
          }};
}

Setting count(const char* name, std::size_t Options::* field, const char* help) {
  return {{name, "a number of entries; 0 is off", std::to_string(initial().*field), help},
          [=](Options& options, std::string_view value) {
            const auto number = number_in(value);
            if (number) options.*field = *number;
            return number.has_value();
          }};
}

bool set_workspace_limit(Options& options, std::string_view value) {
  if (folded(value, '-') == "none") {
    options.workspace_limit.reset();
    return true;
  }
  std::size_t bytes = 0;
  const auto [end, error] = std::from_chars(value.begin(), value.end(), bytes);
  const Words units{"", "kib", "mib", "gib"};
  const auto unit = std::find(units.begin(), units.end(), folded(trimmed({end, value.end()}), '-'));
  const auto shift = 10 * (unit - units.begin());
  if (error != std::errc() || unit == units.end() || bytes > SIZE_MAX >> shift) return false;
  options.workspace_limit = bytes << shift;
  return true;
}

/// The entries between commas that are not blank.
Words entries_of(std::string_view value) {
  Words entries;
  while (!value.empty()) {
    const std::string_view entry = value.substr(0, value.find(','));
    value.remove_prefix(std::min(entry.size() + 1, value.size()));
    if (!trimmed(entry).empty()) entries.emplace_back(trimmed(entry));
  }
  return entries;
}

bool set_force(Options& options, std::string_view value) {
  std::vector<Force> forces;
  for (const std::string_view entry : entries_of(value)) {
    const std::size_t sign = entry.rfind('=');
    if (sign == std::string_view::npos) return false;
    forces.push_back({std::string(trimmed(entry.substr(0, sign))),
                      std::string(trimmed(entry.substr(sign + 1)))});
    if (forces.back().pattern.empty() || forces.back().choice.empty()) return false;
  }
  options.force = std::move(forces);
  return true;
}

bool set_dump_nodes(Options& options, std::string_view value) {
  options.dump_nodes = entries_of(value);
  return true;
}

bool set_dump_runs(Options& options, std::string_view value) {
  std::vector<RunRange> ranges;
  for (const std::string_view entry : entries_of(value)) {
    const std::size_t dash = entry.find('-');
    const auto first = number_in(entry.substr(0, dash));
    const auto last = dash == std::string_view::npos ? first
                      : dash + 1 == entry.size()     ? UINT64_MAX
                                                     : number_in(entry.substr(dash + 1));
    if (!first || !last || *first > *last) return false;
    ranges.push_back({*first, *last});
  }
  options.dump_runs = std::move(ranges);
  return true;
}

/// The one table. docs/reference/settings.md is tested against it.
std::vector<Setting> settings() {
  return {
      one_of("log", &Options::log, {"trace", "debug", "info", "warn", "error", "off"},
             "The least level that is logged."),
      path("log_file", &Options::log_file, "Where the log goes, in place of stderr."),
      one_of("launch", &Options::launch, {"auto", "stream", "graph"},
             "Capture a CUDA graph once addresses recur, never, or at once."),
      flag("dependent_launch", &Options::dependent_launch,
           "Let a kernel start while the one before it ends (sm_90 and newer)."),
      flag("fuse", &Options::fuse, "Run neighbouring ops as one kernel."),
      flag("tf32", &Options::tf32, "Let f32 products use TF32 tensor cores."),
      one_of("mem_solver", &Options::mem_solver, {"auto", "none", "first-fit", "greedy", "exact"},
             "How intermediates are placed. With none, no memory is reused."),
      one_of("tune", &Options::tune, {"heuristic", "measure"},
             "Take each kernel's first guess, or time the candidates."),
      flag("deterministic", &Options::deterministic,
           "Use only kernels that give the same bits on every run."),
      {{"force", "pattern=choice,...", "", "Pin a kernel or algorithm for the matching nodes."},
       set_force},
      {{"workspace_limit", "bytes, or a number of KiB, MiB or GiB; none", "none",
        "Rule out choices that would take a plan's workspace above this."},
       set_workspace_limit},
      count("cache_plans", &Options::cache_plans, "Plans kept by each runner."),
      count("cache_local", &Options::cache_local, "Choices kept by each thread."),
      count("cache_global", &Options::cache_global,
            "Choices kept by the process, and prepared kernels kept by each context."),
      path("cache_dir", &Options::cache_dir,
           "A folder that keeps measured choices and compiled kernels."),
      one_of("sync", &Options::sync, {"off", "kernel", "op", "graph"},
             "Wait there, and blame a fault on what has just run."),
      one_of("overflow", &Options::overflow, {"off", "warn", "stop"},
             "Name the first kernel of a run that writes Inf or NaN."),
      path("dump", &Options::dump, "A folder for each kernel's tensors."),
      {{"dump_nodes", "pattern,...", "", "The nodes to dump; all if empty."}, set_dump_nodes},
      {{"dump_runs", "numbers and ranges, such as 0,5-7,100-", "",
        "The runs to dump, from 0; all if empty."},
       set_dump_runs},
      one_of("dump_when", &Options::dump_when, {"both", "before", "after"},
             "Dump a kernel's inputs before it, its outputs after it, or both."),
      one_of("dump_what", &Options::dump_what, {"data", "stats"},
             "Dump the values too, or only their statistics."),
      flag("verify", &Options::verify, "Check each kernel against the CPU reference."),
      flag("guard", &Options::guard, "Check that each kernel writes only its own memory."),
      path("trace", &Options::trace, "A file for a Perfetto timeline."),
      flag("nvtx", &Options::nvtx, "Mark each run and node with an NVTX range."),
  };
}

Words setting_names() {
  Words names;
  for (const SettingInfo& info : list_settings()) names.push_back(info.name);
  return names;
}

std::string as_text(const JsonField& value) {
  if (value.is_string()) return value.string("");
  // So that 3.0 reads as 3.
  if (value.is_float()) return text("{}", value.number(""));
  Words parts;
  if (value.is_array()) {
    for (const JsonField& item : value.array("")) parts.push_back(as_text(item));
  } else if (value.is_object()) {
    for (const auto& [key, item] : value.object("")) parts.push_back(key + "=" + as_text(item));
  } else {
    return value.dump();
  }
  return join(parts, ",");
}

void apply_file(Options& options, const std::filesystem::path& file) {
  for (const auto& [key, value] : read_json(file, max_file_bytes).object("a settings file")) {
    if (key != "format") {
      if (!value.is_null()) value.blame(key, [&] { set_option(options, key, as_text(value)); });
    } else if (const auto format = value.integer("format"); format != 1) {
      value.refuse(Code::format, "this version reads format 1, not {}", format);
    }
  }
}

}  // namespace

std::vector<SettingInfo> list_settings() {
  std::vector<SettingInfo> infos;
  for (Setting& setting : settings()) infos.push_back(std::move(setting.info));
  return infos;
}

void set_option(Options& options, std::string_view name, std::string_view value) {
  std::string key = folded(trimmed(name), '_');
  if (key.starts_with(folded(prefix, '_'))) key.erase(0, prefix.size());
  for (const auto& [info, set] : settings()) {
    if (info.name != key) continue;
    if (set(options, trimmed(value))) return;
    fail(Code::argument, "bad value '{}' for {}; it takes {}", value, key, info.values);
  }
  fail(Code::argument, "unknown setting '{}'{}", name, suggest(key, setting_names()));
}

Options with_environment(Options options, std::vector<std::string>& warnings) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is no safer way to read the environment.
  if (const char* file = std::getenv("OPSRUNNER_CONFIG"); file != nullptr && *file != '\0') {
    at_place([&] { return text("OPSRUNNER_CONFIG={}", file); }, [&] { apply_file(options, file); });
  }
  Words names = setting_names();
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view line = *entry;
    const std::string_view name = line.substr(0, line.find('='));
    if (!name.starts_with(prefix) || name == "OPSRUNNER_CONFIG" || name == gpu::cap_variable ||
        line.size() <= name.size() + 1) {
      continue;
    }
    const std::string key = folded(name.substr(prefix.size()), '_');
    if (std::find(names.begin(), names.end(), key) == names.end()) {
      warnings.push_back(text("{} is not a setting{}", name, suggest(key, names)));
    } else {
      at_place([&] { return name; },
               [&] { set_option(options, key, line.substr(name.size() + 1)); });
    }
  }
  return options;
}

}  // namespace runner
