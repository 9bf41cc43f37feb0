#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "ops/harness/input.h"
#include "runner/op.h"

namespace runner::test {

/// A node. Values are numbered from 0: the case's inputs, and then each step's results.
struct Step {
  Op op;
  std::vector<std::size_t> operands;
};

/// One op, or a few, with operands. The last step's results are checked, and so is every state.
struct OpCase {
  std::vector<Input> inputs;
  std::vector<Step> steps;
  Layout output_layout{};
  std::string remark{};
  /// The value that `check()` must name, with the last node.
  std::optional<std::int64_t> fault{};
  /// The values to check in place of the last step's: each state's last version, and then others.
  std::vector<std::size_t> results{};

  /// Says what its values are, since the name shows only types and shapes.
  OpCase& note(std::string words);
  OpCase& faults_on(std::int64_t value);
  OpCase& into(Layout layout);
};

std::string to_string(const OpCase& op_case);

struct Table {
  std::vector<OpCase> cases;

  OpCase& add(Op op, std::vector<Input> inputs);
  OpCase& add_graph(std::vector<Input> inputs, std::vector<Step> steps);
  /// The case as it is; with each tensor in turn, and the result, misaligned and strided in several
  /// ways; and with all of them misaligned. `result_rank` is 0 if the op writes states.
  void add_layouts(const Op& op, const std::vector<Input>& inputs, std::size_t result_rank);
  /// The op between two negations, so that its first operand and its result lie in the workspace,
  /// where they may share memory, and its kernel has neighbours to overlap with.
  void add_chained(Op op, std::vector<Input> inputs);
};

}  // namespace runner::test
