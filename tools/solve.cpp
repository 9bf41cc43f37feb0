#include <iostream>

#include "measure/tables.h"
#include "measure/timing.h"
#include "runner/mem_csv.h"
#include "runner/options.h"
#include "src/base/escape.h"
#include "src/base/format.h"
#include "tools/commands.h"
#include "tools/json_reports.h"

namespace runner::tools {
namespace {

mem::Options solver_options(const Flags& flags) {
  // The setting knows the strategies' names.
  Options named{.device = Device::cpu()};
  set_option(named, "mem_solver", flags.strategy);
  mem::Options options{
      .strategy = named.mem_solver, .alignment = flags.alignment, .capacity = flags.capacity};
  if (flags.time_limit) options.time_limit = std::chrono::duration<double>(*flags.time_limit);
  return options;
}

std::string verdict(const mem::Solution& solution, const mem::Options& options) {
  const mem::Bytes capacity = options.capacity.value_or(0);
  const double limit = options.time_limit.count();
  switch (solution.status) {
    case mem::Status::optimal:
      return "optimal: no placement is lower";
    case mem::Status::fits:
      return options.capacity ? text("fits within {}", capacity) : "placed";
    case mem::Status::impossible:
      return solution.lower_bound > capacity
                 ? text("impossible: more than {} bytes are live at once", capacity)
                 : text("impossible: a complete search shows that nothing fits within {}",
                        capacity);
    case mem::Status::too_high:
      return text("too high: this strategy does not fit within {}; --strategy exact may", capacity);
    case mem::Status::gave_up:
      break;
  }
  return options.capacity
             ? text("undecided: the time limit of {} s ran out; a fit within {} may exist", limit,
                    capacity)
             : text("placed, but the time limit of {} s ran out; a lower placement may exist",
                    limit);
}

}  // namespace

int solve_command(const Flags& flags) {
  const mem::Options options = solver_options(flags);
  const mem::Table table = mem::read_csv(flags.problem);
  if (!table.ignored_columns.empty()) {
    warn(text("{}: these columns are not used: {}", flags.problem, join(table.ignored_columns)));
  }
  const Stopwatch watch;
  const mem::Solution solution = mem::solve(table.buffers, options);
  const double seconds = watch.seconds();
  if (const auto fault = mem::validate(table.buffers, solution, options.alignment)) {
    fail(Code::internal, "the solver's placement is not sound: {}", *fault);
  }

  const bool fits = !options.capacity || solution.height <= *options.capacity;
  if (fits && !flags.out.empty()) mem::write_csv(flags.out, table, solution);
  if (flags.json) {
    std::cout << solve_json(table, solution, fits, seconds);
  } else if (fits && flags.out.empty()) {
    std::cout << escape_controls(mem::format_csv(table, solution), "\n\t");
  }
  std::cerr << text("{} ({} buffers, {} {}, lower bound {}, {:.2f} s)\n",
                    verdict(solution, options), table.buffers.size(),
                    fits ? "height" : "lowest height found", solution.height, solution.lower_bound,
                    seconds);
  return fits ? succeeded : failed;
}

}  // namespace runner::tools
