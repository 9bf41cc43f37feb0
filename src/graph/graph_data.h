#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "runner/graph.h"

namespace runner {

inline constexpr std::int64_t max_nodes = 1'000'000;
inline constexpr int max_call_depth = 64;

/// An index into a graph's values.
using ValueId = std::int32_t;
inline constexpr ValueId no_value = -1;

/// A graph as its author wrote it: unchecked, with its calls still nested.
struct GraphData {
  enum class Kind : std::uint8_t { input, state, constant, result };

  struct ValueData {
    std::string name;  ///< Unique in its graph.
    Kind kind = Kind::result;
    ValueType type{};  ///< Not set for a result.
    Tensor tensor{};   ///< A constant's.
  };

  /// A value (`no_value` if left out) or a number.
  using Input = std::variant<ValueId, bool, std::int64_t, double>;

  struct Node {
    std::string name;  ///< Unique in its graph.
    Op op;             ///< Named "call", without parameters, if there is a callee.
    std::shared_ptr<const GraphData> callee;
    std::vector<Input> inputs;  ///< Does not end in one that is left out.
    std::vector<ValueId> outputs;
    std::vector<std::shared_ptr<const GraphData>> bodies{};  ///< Of an `if` or a `loop`.

    /// The callee or the bodies.
    [[nodiscard]] std::vector<std::shared_ptr<const GraphData>> nested() const {
      return callee ? std::vector{callee} : bodies;
    }
  };

  struct Output {
    std::string name;
    ValueId value = no_value;

    friend bool operator==(const Output&, const Output&) = default;
  };

  std::string name;
  std::vector<ValueData> values;
  std::vector<ValueId> inputs;
  std::vector<ValueId> states;
  std::vector<ValueId> constants;
  std::vector<Node> nodes;  ///< Each after those whose outputs it reads.
  std::vector<Output> outputs;
  std::vector<Requirement> requirements;

  std::int64_t flat_nodes = 0;  ///< With every call expanded.
  int call_depth = 0;
};

/// The graph as it stands. Later changes to `graph` do not reach it.
std::shared_ptr<const GraphData> snapshot(const Graph& graph);

/// A constant, with the name under which weight files hold it.
struct KeyedConstant {
  const GraphData* graph = nullptr;
  ValueId value = no_value;
  /// Its own name, unless a different tensor at another level has that.
  std::string key;
};

/// The constants of all levels, visiting each nested graph once.
std::vector<KeyedConstant> keyed_constants(const GraphData& graph);

}  // namespace runner
