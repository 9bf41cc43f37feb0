#include <algorithm>
#include <set>

#include "src/base/format.h"
#include "src/context/registry.h"
#include "src/graph/graph_data.h"
#include "src/ops/op_params.h"

namespace runner {
namespace {

/// Values are matched by name, since the order of declarations among nodes means nothing.
class Comparison {
 public:
  bool equal(const GraphData& a, const GraphData& b) {
    if (&a == &b || known_equal_.contains({&a, &b})) return true;
    const auto same_value = [&](ValueId x, ValueId y) {
      if (x == no_value || y == no_value) return x == y;
      return a.values[x].name == b.values[y].name && a.values[x].type == b.values[y].type;
    };
    const auto same_input = [&](const GraphData::Input& x, const GraphData::Input& y) {
      if (x.index() != y.index()) return false;
      if (x.index() == 0) return same_value(std::get<ValueId>(x), std::get<ValueId>(y));
      return spell(x) == spell(y);
    };
    const auto same_node = [&](const GraphData::Node& x, const GraphData::Node& y) {
      return x.name == y.name && all(x.inputs, y.inputs, same_input) &&
             all(x.outputs, y.outputs, same_value) &&
             all(x.nested(), y.nested(),
                 [&](const auto& p, const auto& q) { return equal(*p, *q); }) &&
             ((x.callee && y.callee) || spell(x.op) == spell(y.op));
    };
    const auto same_output = [&](const GraphData::Output& x, const GraphData::Output& y) {
      return x.name == y.name && same_value(x.value, y.value);
    };
    const bool same = a.name == b.name && a.requirements == b.requirements &&
                      all(a.inputs, b.inputs, same_value) && all(a.states, b.states, same_value) &&
                      all(a.constants, b.constants, same_value) &&
                      all(a.nodes, b.nodes, same_node) && all(a.outputs, b.outputs, same_output);
    if (same) known_equal_.emplace(&a, &b);
    return same;
  }

 private:
  template <class List, class Same>
  static bool all(const List& a, const List& b, const Same& same) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end(), same);
  }

  // As text, so that NaN equals NaN.
  static std::string spell(const GraphData::Input& number) {
    return std::visit([](auto held) { return text("{}", held); }, number);
  }

  /// A parameter that is left out equals its default.
  [[nodiscard]] std::string spell(const Op& op) const {
    try {
      return to_string(complete_params(builtin_.public_op(op.name).def, op));
    } catch (const Error&) {
      return to_string(op);
    }
  }

  Registry builtin_;
  std::set<std::pair<const GraphData*, const GraphData*>> known_equal_;
};

}  // namespace

bool operator==(const Graph& a, const Graph& b) {
  return Comparison().equal(*snapshot(a), *snapshot(b));
}

}  // namespace runner
