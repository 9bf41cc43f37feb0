#include "src/runner/plan/lowering.h"

#include <algorithm>
#include <numeric>

#include "runner/ops/views.h"
#include "src/context/constants.h"
#include "src/core/layout.h"
#include "src/graph/node_glob.h"
#include "src/ops/fused/private_ops.h"
#include "src/ops/inference.h"
#include "src/runner/plan/selection.h"
#include "src/runner/probes/phase_timer.h"

namespace runner {
namespace {

using Space = PlanBuffer::Space;
using Ready = std::shared_ptr<const ReadyKernel>;

/// Where a value's elements lie. Its descriptor is kept elsewhere, so that repeated layers share
/// it.
struct Placed {
  const TensorDesc* desc = nullptr;
  BufferRef ref;
};

/// What was worked out for the latest node of one kind, which the next can often take over.
struct Lowered {
  std::vector<Case::Input> inputs;
  const std::string* forced = nullptr;
  std::vector<TensorDesc> outputs{};
  std::vector<std::size_t> offsets{};  ///< A view's, in bytes.
  std::optional<TensorDesc> copy{};    ///< What a view is of, if its input must be copied.
  bool runs = false;
  Ready kernel{};  ///< Null if it does not run, or is fused and no kernel takes it.
};

Tensor run_copy(const Context& context, const ReadyKernel& kernel, const Tensor& from) {
  Tensor to = context.empty(kernel.problem.outputs[0]);
  const void* const source = from.data();
  void* const target = to.data();
  const auto stream = context.create_stream();
  kernel.def->launch({kernel.problem,
                      kernel.choice,
                      {&source, 1},
                      {&target, 1},
                      nullptr,
                      kernel.prepared.data.get(),
                      {},
                      false},
                     stream.get());
  context.synchronize(stream.get());
  return to;
}

class Lowering {
 public:
  Lowering(PlanData plan, const Shapes& shapes, const SearchLimits& limits)
      : plan_(std::move(plan)),
        graph_(plan_.program->graph),
        context_(plan_.context()),
        shapes_(shapes),
        limits_(limits),
        placed_(graph_.values.size()),
        latest_(graph_.kinds) {}

  PlanData run() && {
    const Signature& signature = plan_.signature;
    plan_.written.resize(signature.ports());
    for (std::size_t port = 0; port < graph_.inputs.size() + graph_.states.size(); ++port) {
      const std::size_t state = port - graph_.inputs.size();
      const bool is_input = port < graph_.inputs.size();
      const ValueId id = is_input ? graph_.inputs[port] : graph_.states[state];
      const TensorDesc& desc = is_input ? signature.inputs[port] : signature.states[state];
      placed_[id] = {&desc, add_buffer({Space::port, id, desc.bytes(), port})};
    }
    for (const FlatNode& node : graph_.nodes) lower(node);
    return std::move(plan_);
  }

 private:
  void lower(const FlatNode& node) {
    const bool done = at_place([&]() -> const std::string& { return node.path; },
                               [&] {
                                 if (node.entry != nullptr && !node.entry->def.view)
                                   return lower_kernel(node);
                                 node.entry == nullptr ? deliver(node) : lower_view(node);
                                 return true;
                               });
    for (std::size_t i = 0; !done && i < node.parts.size(); ++i) lower(node.parts[i]);
  }

  BufferRef add_buffer(const PlanBuffer& buffer) {
    plan_.buffers.push_back(buffer);
    return {static_cast<BufferId>(plan_.buffers.size() - 1)};
  }

  const Placed& place_of(ValueId id) {
    if (placed_[id].desc == nullptr) {
      const Tensor& constant = graph_.values[id].tensor;
      placed_[id] = place_constant(id, constant);
    }
    return placed_[id];
  }

  Placed place_constant(ValueId id, const Tensor& tensor) {
    return {&tensor.desc(), add_buffer({.space = Space::constant,
                                        .value = id,
                                        .bytes = tensor.bytes(),
                                        .is_copy = &tensor != &graph_.values[id].tensor,
                                        .constant = &tensor})};
  }

  void gather_inputs(const FlatNode& node) {
    inputs_.clear();
    for (const ValueId id : node.inputs)
      inputs_.push_back(id == no_value ? Placed{} : place_of(id));
  }

  /// The last match wins.
  [[nodiscard]] const std::string* forced_for(const FlatNode& node) const {
    const std::vector<Force>& forces = context_.options.force;
    for (auto force = forces.rbegin(); force != forces.rend(); ++force) {
      if (matches(force->pattern, node)) return &force->choice;
    }
    return nullptr;
  }

  /// Calls `work_out` unless the latest node of this kind had the same inputs.
  template <class WorkOut>
  const Lowered& lowered(const FlatNode& node, const std::string* forced, const WorkOut& work_out) {
    const auto is_constant = [&](const Placed& input) {
      return plan_.buffers[input.ref.buffer].space == Space::constant;
    };
    const auto same = [&](const Placed& own, const Case::Input& known) {
      return own.desc == nullptr || (*own.desc == known && is_constant(own) == known.constant);
    };
    const Lowered*& latest = latest_[node.kind];
    if (latest != nullptr && latest->forced == forced &&
        std::equal(inputs_.begin(), inputs_.end(), latest->inputs.begin(), same)) {
      return *latest;
    }
    Lowered& fresh = all_lowered_.emplace_back(Lowered{{}, forced});
    for (const Placed& input : inputs_) {
      fresh.inputs.push_back(input.desc == nullptr
                                 ? Case::Input{}
                                 : Case::Input{*input.desc, true, is_constant(input)});
    }
    work_out(fresh);
    return *(latest = &fresh);
  }

  /// False if the op gives no view of this input.
  bool work_out_view(const FlatNode& node, const TensorDesc& input, Lowered& result) const {
    result.outputs.clear();
    result.offsets.clear();
    const Op& op = shapes_.op_of(node);
    // The rule of split would sum all earlier sizes again for each part.
    const bool splits = op.name == ops::Split::name;
    const std::int64_t dim = splits ? op.as<ops::Split>().dim : 0;
    const std::size_t axis = dim < 0 ? dim + input.rank() : dim;
    std::int64_t next_part = 0;
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const TensorDesc& type = shapes_.of(node.outputs[i]);
      const std::optional<View> view =
          splits ? View{input.strides, next_part} : node.entry->def.view(op, input, i, type.shape);
      if (!view) return false;
      if (splits) next_part += type.shape[axis] * input.strides[axis];
      TensorDesc desc = canonical({type.dtype, type.shape, view->strides});
      const std::size_t offset = desc.numel() == 0 ? 0 : view->offset * size_of(input.dtype);
      if (offset > input.bytes() || offset + desc.bytes() > input.bytes()) {
        fail(Code::shape, "the view {} does not fit in {}", desc, input);
      }
      desc.alignment = alignment_of(offset, input.alignment);
      result.outputs.push_back(desc);
      result.offsets.push_back(offset);
    }
    return true;
  }

  /// A layout of the input that has the view. An image whose channels are shuffled, or gathered
  /// from or spread over its pixels, stays channels-last. Any other copy is contiguous.
  TensorDesc work_out_copy(const FlatNode& node, const TensorDesc& input, Lowered& result) const {
    const auto rank = std::ssize(input.shape);
    const bool gives_image = shapes_.of(node.outputs[0]).rank() == 4 && rank > 4;
    // The axes from 1 to `last` become the channels. They must hold the input's innermost axis.
    bool is_innermost = false;
    for (std::int64_t last = 1; gives_image && last + 1 < rank; ++last) {
      is_innermost = is_innermost || (input.strides[last] == 1 && input.shape[last] > 1);
      if (!is_innermost) continue;
      std::vector<std::int64_t> order(rank);
      std::iota(order.begin(), order.end(), 0);
      std::rotate(order.begin() + 1, order.begin() + last + 1, order.end());
      TensorDesc desc = dense(input.dtype, input.shape, order);
      if (work_out_view(node, desc, result) && result.outputs[0].strides[1] == 1) return desc;
    }
    TensorDesc contiguous(input.dtype, input.shape);
    if (!work_out_view(node, contiguous, result))
      fail(Code::graph, "{} gives no view of a contiguous input", node.op.name);
    return contiguous;
  }

  void lower_view(const FlatNode& node) {
    gather_inputs(node);
    const Lowered& view = lowered(node, nullptr, [&](Lowered& result) {
      const TensorDesc& input = result.inputs[0];
      if (!work_out_view(node, input, result)) result.copy = work_out_copy(node, input, result);
    });
    if (view.copy) {
      // A constant that is expanded first would be too large to keep.
      const Case::Input& input = view.inputs[0];
      input.constant&& input.numel() <= plan_.buffers[inputs_[0].ref.buffer].constant->numel()
          ? repack_input(0, *view.copy)
          : copy_input(node, 0, *view.copy);
    }
    const BufferRef& base = inputs_[0].ref;
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      placed_[node.outputs[i]] = {&view.outputs[i], {base.buffer, base.offset + view.offsets[i]}};
    }
  }

  void work_out_kernel(const FlatNode& node, Lowered& result) const {
    const OpDef& def = node.entry->def;
    const Op& op = shapes_.op_of(node);
    std::vector<const TensorDesc*> descs;
    descs.reserve(inputs_.size());
    for (const Placed& input : inputs_) descs.push_back(input.desc);
    // A write into an empty state still runs, so that it can report that there is no room.
    result.runs = !def.writes.empty();
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const TensorDesc& type = shapes_.of(node.outputs[i]);
      result.runs = result.runs || type.numel() > 0;
      result.outputs.push_back(
          i < def.writes.size()
              ? result.inputs[def.writes[i]]
              : dense(type.dtype, type.shape,
                      def.axis_order ? def.axis_order(op, descs, type.shape) : Shape{}));
    }
    if (!result.runs || (!node.parts.empty() && node.entry->kernels.empty())) return;
    result.kernel = select(*node.entry, {op, result.inputs, result.outputs}, result.forced,
                           !node.parts.empty());
    if (result.kernel != nullptr) result.outputs = result.kernel->problem.outputs;
  }

  /// False if the node is fused and no kernel takes it.
  bool lower_kernel(const FlatNode& node) {
    const std::vector<std::size_t>& writes = node.entry->def.writes;
    gather_inputs(node);
    // A kernel must not read, through another operand, what it is writing.
    for (const std::size_t written : writes) {
      for (std::size_t i = 0; i < inputs_.size(); ++i) {
        if (i != written && inputs_[i].ref.buffer == inputs_[written].ref.buffer)
          copy_input(node, i);
      }
    }
    const Lowered& own =
        lowered(node, forced_for(node), [&](Lowered& result) { work_out_kernel(node, result); });
    if (own.runs && own.kernel == nullptr) return false;
    for (std::size_t i = 0; own.runs && i < own.kernel->copies.size(); ++i) {
      const std::size_t input = own.kernel->copies[i];
      const Case::Input& wanted = own.kernel->problem.inputs[input];
      wanted.constant ? repack_input(input, wanted) : copy_input(node, input, wanted);
    }

    const std::size_t first_ref = plan_.refs.size();
    for (const Placed& input : inputs_) plan_.refs.push_back(input.ref);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId id = node.outputs[i];
      placed_[id] =
          i < writes.size()
              ? inputs_[writes[i]]
              : Placed{&own.outputs[i], add_buffer({Space::workspace, id, own.outputs[i].bytes()})};
      const PlanBuffer& buffer = plan_.buffers[placed_[id].ref.buffer];
      if (buffer.space == Space::port) plan_.written[buffer.port] = true;
      plan_.refs.push_back(placed_[id].ref);
    }
    own.runs ? emit({&node, std::nullopt, own.kernel, first_ref}) : plan_.refs.resize(first_ref);
    return true;
  }

  Ready select(const OpEntry& entry, Case problem, const std::string* forced, bool fused) const {
    const PhaseTimer timer(context_, Phase::choice, entry.def.name);
    for (Case::Input& input : problem.inputs) static_cast<TensorDesc&>(input) = canonical(input);
    problem.gpu = context_.gpu;
    problem.tf32 = context_.options.tf32;
    problem.deterministic = context_.options.deterministic;
    problem.scratch_limit = limits_.scratch_bytes;
    problem.services = &context_.services;
    return select_kernel(plan_.program->context, entry, problem,
                         {forced != nullptr ? *forced : "", fused, limits_.may_measure});
  }

  void emit(KernelNode node) {
    const ReadyKernel& kernel = *node.kernel;
    const std::size_t scratch = kernel.prepared.scratch_bytes;
    plan_.refs.push_back(scratch == 0 ? BufferRef{}
                                      : add_buffer({Space::workspace, no_value, scratch}));
    plan_.capturable = plan_.capturable && kernel.def->capturable;
    auto& counts = plan_.launches;
    auto count = std::find_if(counts.begin(), counts.end(),
                              [&](const auto& entry) { return entry.first == kernel.launches; });
    if (count == counts.end()) count = counts.insert(count, {kernel.launches, 0});
    ++count->second;
    plan_.nodes.push_back(std::move(node));
  }

  [[nodiscard]] Ready copy_kernel(const TensorDesc& from, const TensorDesc& to) const {
    return select(graph_.registry->private_op(ops::Relayout::name),
                  {ops::Relayout{}, {{from, true, false}}, {to}}, nullptr, false);
  }

  void emit_copy(const FlatNode& node, std::size_t input, const Placed& from, const Placed& to) {
    if (to.desc->numel() == 0) return;
    Ready kernel = copy_kernel(*from.desc, *to.desc);
    const std::size_t first_ref = plan_.refs.size();
    plan_.refs.insert(plan_.refs.end(), {from.ref, to.ref});
    emit({&node, input, std::move(kernel), first_ref});
  }

  /// Replaces one of the gathered inputs with a contiguous, aligned copy.
  void copy_input(const FlatNode& node, std::size_t input) {
    const TensorDesc& from = *inputs_[input].desc;
    copy_input(node, input, copy_descs_.emplace_back(from.dtype, from.shape));
  }

  void copy_input(const FlatNode& node, std::size_t input, const TensorDesc& desc) {
    const Placed from = inputs_[input];
    inputs_[input] = {
        &desc, add_buffer({.value = node.inputs[input], .bytes = desc.bytes(), .is_copy = true})};
    emit_copy(node, input, from, inputs_[input]);
  }

  /// Replaces a gathered constant with a copy that is made now, unless the context has one.
  void repack_input(std::size_t input, const TensorDesc& desc) {
    const Placed from = inputs_[input];
    const PlanBuffer buffer = plan_.buffers[from.ref.buffer];
    const Context& context = plan_.program->context;
    const Tensor source = buffer.constant->view(*from.desc, from.ref.offset);
    const auto make = [&] {
      return source.numel() == 0 ? context.empty(desc)
                                 : run_copy(context, *copy_kernel(source.desc(), desc), source);
    };
    const Tensor& packed = *plan_.repacked.emplace_back(std::make_shared<const Tensor>(
        derived_constant(context, to_string(desc), {&source, 1}, make)));
    if (source.numel() == buffer.constant->numel()) {
      const std::scoped_lock lock(context_.mutex);
      plan_.program->repacked.insert(packed.owner());
    }
    inputs_[input] = place_constant(buffer.value, packed);
  }

  /// Has the value made in the caller's buffer if it can be, and copies it there otherwise.
  void deliver(const FlatNode& node) {
    const ValueId id = node.inputs[0];
    const Placed from = place_of(id);
    NamedDesc& output = plan_.signature.outputs[node.output];
    if (output.name.empty()) output = {{from.desc->dtype, from.desc->shape}, node.path};
    if (output.shape != from.desc->shape) {
      fail(Code::shape, "the output is given as {}, but its shape is {}", output, from.desc->shape);
    }
    const std::size_t port = plan_.signature.ports() - plan_.signature.outputs.size() + node.output;
    plan_.written[port] = true;

    PlanBuffer& buffer = plan_.buffers[from.ref.buffer];
    // GUARD has no guard bytes around the caller's buffer, so only a copy may write there.
    if (buffer.space == Space::workspace && !context_.options.guard &&
        buffer.bytes == output.bytes() && is_dense(output) && same_layout(*from.desc, output) &&
        output.alignment == max_alignment && !graph_.values[graph_.values[id].base].overwritten) {
      buffer.space = Space::port;
      buffer.port = port;
    } else {
      emit_copy(node, 0, from, {&output, add_buffer({Space::port, id, output.bytes(), port})});
    }
  }

  PlanData plan_;
  const FlatGraph& graph_;
  detail::ContextState& context_;
  const Shapes& shapes_;
  SearchLimits limits_;
  std::vector<Placed> placed_;
  std::deque<Lowered> all_lowered_;
  std::vector<const Lowered*> latest_;  ///< By kind.
  std::deque<TensorDesc> copy_descs_;
  std::vector<Placed> inputs_;  ///< Those of the node at hand.
};

}  // namespace

PlanData lower(PlanData plan, const Shapes& shapes, const SearchLimits& limits) {
  return Lowering(std::move(plan), shapes, limits).run();
}

}  // namespace runner
