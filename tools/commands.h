#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace runner::tools {

/// The exit statuses.
inline constexpr int succeeded = 0;
inline constexpr int failed = 1;
inline constexpr int bad_input = 2;

/// Every command's flags, as they were typed. main.cpp says what each means.
struct Flags {
  std::string model;
  std::vector<std::string> weights;
  std::vector<std::string> inputs;
  std::vector<std::string> plugins;
  std::vector<std::string> dims;
  std::string device = "best";
  std::string dtype;
  std::string quantize = "none";
  std::string cache_dir;
  std::optional<std::int64_t> seed;
  bool json = false;
  bool step = false;
  std::string out;

  bool check = false;
  std::string keep;
  std::optional<double> tolerance;

  std::vector<std::string> prompts;
  std::int64_t max_new = 32;
  bool ignore_eos = false;
  bool no_logit_rules = false;
  std::optional<double> temperature;
  std::optional<std::int64_t> top_k;
  std::optional<double> top_p;
  std::optional<std::int64_t> sampling_seed;
  bool tensor_parallel = false;
  std::optional<double> timeout;

  std::string svg;
  std::string dot;
  bool candidates = false;

  std::optional<std::int64_t> launches;
  std::string choices;

  std::vector<std::string> op_names;
  bool markdown = false;
  bool onnx = false;

  std::string first_dump;
  std::string second_dump;

  std::string problem;
  std::string strategy = "auto";
  std::optional<std::int64_t> capacity;
  std::int64_t alignment = 1;
  std::optional<double> time_limit;
};

/// Each returns an exit status, or throws an Error.
int run_command(const Flags& flags);
int generate_command(const Flags& flags);
int plan_command(const Flags& flags);
int bench_command(const Flags& flags);
int bench_choices(const Flags& flags);
int tune_command(const Flags& flags);
int diff_command(const Flags& flags);
int solve_command(const Flags& flags);
int ops_command(const Flags& flags);
int info_command(const Flags& flags);

}  // namespace runner::tools
