// Norms, reductions and copies of rows take in the elementwise ops around them, and each other.
// Each such region is one generated kernel. A region grows from its last node towards its inputs.
#include <algorithm>
#include <map>
#include <set>

#include "runner/ops.h"
#include "src/ops/fused/private_ops.h"
#include "src/ops/fused/region.h"
#include "src/passes/fuse/row_steps.h"
#include "src/passes/passes.h"

namespace runner {
namespace {

using rewrite::Editor;
using rewrite::RowStep;
using Kind = RowStep::Kind;

/// A block keeps its rows in registers, of which whole vectors need fewer.
bool fits_registers(std::int64_t width) { return width <= (width % 8 == 0 ? 16384 : 4096); }

/// A frame is named by the result of the move that leads to it. That of the last node has no name.
using Frame = ValueId;

struct Member {
  RowStep step;
  Frame frame;
  bool is_stored = false;
};

/// What the whole graph says of each value.
struct Readers {
  explicit Readers(const FlatGraph& graph) : places(graph.values.size()), of(graph.values.size()) {
    for (std::size_t place = 0; place < graph.nodes.size(); ++place) {
      for (const ValueId id : graph.nodes[place].outputs) places[id] = place;
      for (const ValueId id : graph.nodes[place].inputs) {
        if (id != no_value) of[id].push_back(place);
      }
    }
  }

  std::vector<std::size_t> places;  ///< Of the node that makes it.
  std::vector<std::vector<std::size_t>> of;
};

class RowRegion {
 public:
  RowRegion(const FlatGraph& flat, const Editor& graph, const Readers& readers, bool verified,
            ValueId root)
      : flat_(flat), graph_(graph), readers_(readers), verified_(verified), root_(root) {}

  /// False if no region that ends at the root would save a kernel. `taken` holds the results of
  /// other regions' nodes.
  bool grow(const std::vector<bool>& taken) {
    if (!start()) return false;
    // Latest first, so that all of a value's readers are settled before it is.
    while (!waiting_.empty()) {
      const auto [place, id] = waiting_.extract(std::prev(waiting_.end())).value();
      if (!taken[id]) consider(id);
    }
    drop_leading_views();
    return pays();
  }

  /// A region for each step along rows alone, which adds up in the order of this one.
  [[nodiscard]] std::vector<RowRegion> reductions() const {
    std::vector<RowRegion> all;
    for (const auto& [id, member] : members_) {
      RowRegion own(flat_, graph_, readers_, verified_, id);
      own.pairs_halves_ = pairs_halves_;
      if (member.step.kind == Kind::along_row && own.start() && own.width_ == width_)
        all.push_back(std::move(own));
    }
    return all;
  }

  [[nodiscard]] ValueId root() const { return root_; }

  [[nodiscard]] std::vector<const FlatNode*> nodes() const {
    std::vector<const FlatNode*> all;
    for (const auto& [id, member] : members_)
      all.insert(all.end(), member.step.nodes.begin(), member.step.nodes.end());
    return all;
  }

  [[nodiscard]] rewrite::Fused fused() const {
    Numbering numbering;
    list_loads(root_, no_value, numbering);
    Region region{.loads = numbering.loads.size(), .width = width_, .pairs_halves = pairs_halves_};
    RowGeometry geometry{rows_, {}};
    rewrite::Fused result{ops::RowRegion{}, {}, {root_}};
    for (const auto& [id, frame] : numbering.loads) result.inputs.push_back(id);
    for (const ValueId id : numbering.steps) {
      const Member& member = members_.at(id);
      Region::Step step{member.step.op, {}, graph_.dtype(id)};
      for (const ValueId operand : member.step.operands)
        step.operands.push_back(numbering.number(operand, operand_frame(id, member)));
      region.steps.push_back(std::move(step));
      if (member.step.is_move()) geometry.moves.push_back(member.step.move);
      if (!member.is_stored) continue;
      region.stores.push_back(numbering.number(id, member.frame));
      result.outputs.push_back(id);
    }
    result.op.params = geometry.as_params();
    result.op.region = std::make_shared<const Region>(std::move(region));
    return result;
  }

 private:
  using Load = std::pair<ValueId, Frame>;

  /// Numbers the values depth first, so that equal regions get equal texts.
  struct Numbering {
    std::vector<Load> loads;
    std::vector<ValueId> steps;
    std::set<Load> seen;

    [[nodiscard]] std::int64_t number(ValueId id, Frame frame) const {
      if (id == no_value) return Region::left_out;
      const auto step = std::ranges::find(steps, id);
      return step != steps.end() ? std::ssize(loads) + (step - steps.begin())
                                 : std::ranges::find(loads, Load{id, frame}) - loads.begin();
    }
  };

  /// Admits the root.
  bool start() {
    std::optional<RowStep> last = rewrite::row_step_of(flat_, graph_, root_);
    if (!last || last->kind == Kind::view ||
        graph_.rank(last->kind == Kind::along_row ? last->operands[0] : root_) == 0)
      return false;
    const Dims shape = graph_.shape(last->kind == Kind::along_row ? last->operands[0] : root_);
    rows_.assign(shape.begin(), shape.end() - 1);
    return admit(root_, std::move(*last), no_value, false);
  }

  static Frame operand_frame(ValueId id, const Member& member) {
    return member.step.is_move() ? id : member.frame;
  }

  void list_loads(ValueId id, Frame frame, Numbering& numbering) const {
    if (id == no_value || !numbering.seen.emplace(id, frame).second) return;
    const auto member = members_.find(id);
    if (member == members_.end()) return numbering.loads.emplace_back(id, frame), void();
    for (const ValueId operand : member->second.step.operands)
      list_loads(operand, operand_frame(id, member->second), numbering);
    numbering.steps.push_back(id);
  }

  /// Whether the value has a row of its own for each row of the frame.
  [[nodiscard]] bool fills(ValueId id, Frame frame) const {
    Dims rows = rows_;
    if (frame != no_value) {
      rows = graph_.shape(members_.at(frame).step.operands[0]);
      rows.pop_back();
    }
    const Dims shape = graph_.shape(id);
    return shape.size() == rows.size() + 1 && std::equal(rows.begin(), rows.end(), shape.begin());
  }

  [[nodiscard]] bool visits_each_row_once(Frame frame) const {
    return frame == no_value ||
           (members_.at(frame).step.is_bijection && visits_each_row_once(members_.at(frame).frame));
  }

  template <class Condition>
  [[nodiscard]] std::size_t count(const Condition& holds) const {
    return std::ranges::count_if(members_, [&](const auto& entry) { return holds(entry.second); });
  }

  void consider(ValueId id) {
    std::set<Frame> frames;
    std::set<std::size_t> inside;
    for (const auto& [own, member] : members_) {
      const std::vector<ValueId>& operands = member.step.operands;
      const auto position = std::ranges::find(operands.rbegin(), operands.rend(), id);
      if (position == operands.rend()) continue;
      // The weights of a norm and the tables of a rotary embedding are only ever loaded.
      if (member.step.kind == Kind::along_row && position + 1 != operands.rend()) return;
      frames.insert(operand_frame(own, member));
      for (const FlatNode* node : member.step.nodes)
        inside.insert(readers_.places[node->outputs[0]]);
    }
    std::optional<RowStep> step = rewrite::row_step_of(flat_, graph_, id);
    if (!step || frames.size() != 1) return;
    const Frame frame = *frames.begin();
    bool is_stored = false;
    for (const std::size_t reader : readers_.of[id]) {
      if (inside.contains(reader)) continue;
      if (reader < readers_.places[root_]) return;
      is_stored = true;
    }
    // A step that is smaller than its frame is computed again for each row.
    const Elementwise cost = step->nodes[0]->entry->traits.elementwise;
    const bool may_repeat = step->kind == Kind::elementwise && !is_stored &&
                            cost != Elementwise::costly && cost != Elementwise::division;
    if (!may_repeat && !fills(id, frame)) return;
    if (step->kind == Kind::along_row && graph_.rank(id) != graph_.rank(step->operands[0])) return;
    if (is_stored && (!visits_each_row_once(frame) || count([](const Member& member) {
                                                        return member.is_stored;
                                                      }) == Region::most_stores)) {
      return;
    }
    admit(id, std::move(*step), frame, is_stored);
  }

  bool admit(ValueId id, RowStep step, Frame frame, bool is_stored) {
    std::int64_t width = width_;
    const std::size_t tables = step.op.name == ops::RotaryEmbedding::name ? 2 : 0;
    std::set<Load> loads = loads_;
    loads.erase({id, frame});
    for (std::size_t i = 0; i < step.operands.size(); ++i) {
      const ValueId operand = step.operands[i];
      if (operand == no_value) continue;
      loads.emplace(operand, step.is_move() ? id : frame);
      if (graph_.rank(operand) == 0 || i + tables >= step.operands.size()) continue;
      const Dim last = graph_.shape(operand).back();
      if (last == 1) continue;
      if (!last.is_static() || last == 0 || (width != 0 && last != width)) return false;
      width = last.value();
    }
    const std::size_t tensors =
        std::ranges::count_if(loads, [&](const Load& load) { return graph_.rank(load.first) > 0; });
    const std::size_t moves = count([](const Member& member) { return member.step.is_move(); });
    if (!fits_registers(width) || loads.size() > Region::most_loads || tensors > most_tensors ||
        members_.size() == Region::most_steps || (step.is_move() && moves == Region::most_moves) ||
        graph_.dtype(id) == DType::f8e4m3 || (verified_ && !is_verifiable(id, step))) {
      return false;
    }
    width_ = width;
    if (tables > 0 && !step.op.as<ops::RotaryEmbedding>().interleaved) pairs_halves_ = true;
    loads_ = std::move(loads);
    for (const ValueId operand : step.operands) {
      if (graph_.is_result(operand)) waiting_.emplace(readers_.places[operand], operand);
    }
    members_.emplace(id, Member{std::move(step), frame, is_stored});
    return true;
  }

  /// VERIFY could not tell a wrong kernel from a last bit that a later step has magnified.
  [[nodiscard]] bool is_verifiable(ValueId id, const RowStep& step) const {
    const Elementwise cost = step.nodes[0]->entry->traits.elementwise;
    return graph_.dtype(id) == graph_.dtype(root_) && cost != Elementwise::discontinuous &&
           cost != Elementwise::division;
  }

  /// A load can have any strides, so a view of one needs no step.
  void drop_leading_views() {
    const auto is_leading = [&](const auto& entry) {
      return entry.second.step.kind == Kind::view &&
             !members_.contains(entry.second.step.operands[0]);
    };
    for (auto found = std::ranges::find_if(members_, is_leading); found != members_.end();
         found = std::ranges::find_if(members_, is_leading)) {
      members_.erase(found);
    }
  }

  [[nodiscard]] bool pays() const {
    const std::size_t elementwise =
        count([](const Member& member) { return member.step.kind == Kind::elementwise; });
    const std::size_t kernels = count([](const Member& member) {
      return member.step.kind == Kind::along_row || member.step.kind == Kind::copy;
    });
    // A sum with its norm has a kernel that needs no compiling.
    const RowStep& last = members_.at(root_).step;
    const auto sum = members_.find(last.operands[0]);
    const bool is_norm_of_sum =
        members_.size() == 2 && sum != members_.end() && sum->second.step.op == ops::Add{} &&
        (last.op.name == ops::LayerNorm::name || last.op.name == ops::RmsNorm::name);
    return kernels > 0 && kernels + std::min<std::size_t>(elementwise, 1) > 1 && !is_norm_of_sum;
  }

  /// All loads are in flight at once.
  static constexpr std::size_t most_tensors = 10;

  const FlatGraph& flat_;
  const Editor& graph_;
  const Readers& readers_;
  bool verified_;
  ValueId root_;
  Dims rows_;
  std::int64_t width_ = 0;
  bool pairs_halves_ = false;
  std::map<ValueId, Member> members_;
  std::set<Load> loads_;
  std::set<std::pair<std::size_t, ValueId>> waiting_;
};

}  // namespace

FlatGraph fuse_row_regions(FlatGraph graph, const Context& context) {
  const Readers readers(graph);
  // Regions are found on the whole graph, but an editor fuses nodes only as it passes them.
  struct Found {
    std::vector<ValueId> results;
    rewrite::Fused fused;
  };
  std::map<ValueId, Found> found;
  std::vector<ValueId> results;
  Editor whole(graph, context);
  for (FlatNode& node : graph.nodes) {
    if (!node.outputs.empty()) results.push_back(node.outputs[0]);
    whole.append(std::move(node));
  }
  std::vector<bool> taken(graph.values.size());
  for (auto root = results.rbegin(); root != results.rend(); ++root) {
    RowRegion region(graph, whole, readers, context.options().verify, *root);
    if (taken[*root] || !region.grow(taken)) continue;
    for (const FlatNode* node : region.nodes()) taken[node->outputs[0]] = true;
    // A later step could hide an overflow, so under that check the steps run apart.
    const bool is_checked = context.options().overflow != Overflow::off;
    for (const RowRegion& part : is_checked ? region.reductions() : std::vector{region}) {
      Found& own = found.emplace(part.root(), Found{{}, part.fused()}).first->second;
      for (const FlatNode* node : part.nodes()) own.results.push_back(node->outputs[0]);
    }
  }
  whole.finish();
  if (found.empty()) return graph;

  Editor editor(graph, context);
  for (FlatNode& node : graph.nodes) {
    const auto region = node.outputs.empty() ? found.end() : found.find(node.outputs[0]);
    editor.append(std::move(node));
    if (region == found.end()) continue;
    std::vector<const FlatNode*> parts;
    for (const ValueId id : region->second.results) parts.push_back(&editor.maker(id));
    editor.fuse(std::move(parts), std::move(region->second.fused));
  }
  editor.finish();
  return graph;
}

}  // namespace runner
