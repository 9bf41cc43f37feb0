#pragma once

#include <gmock/gmock.h>
#include <sys/wait.h>

#include <cstdlib>
#include <string>

#include "src/base/json.h"
#include "support/support.h"

namespace runner::test {

struct Outcome {
  int status = -1;
  std::string out;
  std::string err;

  [[nodiscard]] JsonField field(std::string_view key) const {
    return parse_json(out).at(key, "stdout");
  }
};

/// Runs a built program in a folder of its own, where configs/ can be reached too.
class Command {
 public:
  explicit Command(std::string program = "opsrunner") : program_(std::move(program)) {
    std::filesystem::create_directory_symlink(source_dir() / "configs", folder / "configs");
  }

  /// Both are words for the shell.
  Outcome operator()(const std::string& arguments, const std::string& environment = "") const {
    const std::string line = text("cd '{}' && {} '{}' {} >stdout 2>stderr", folder.path(),
                                  environment, bin_dir() / program_, arguments);
    const int status = std::system(line.c_str());  // NOLINT(bugprone-command-processor)
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read_file(folder / "stdout"),
            read_file(folder / "stderr")};
  }

  /// Expects this exit status, and returns the outcome.
  Outcome expect(int status, const std::string& arguments,
                 const std::string& environment = "") const {
    Outcome outcome = (*this)(arguments, environment);
    EXPECT_EQ(outcome.status, status) << arguments << '\n' << outcome.out << outcome.err;
    return outcome;
  }

  TempDir folder;

 private:
  std::string program_;
};

}  // namespace runner::test
