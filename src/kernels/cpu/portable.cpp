// The portable algorithms, and the two that share their arithmetic with a GPU kernel of their own.
#include "src/kernels/builtin.h"
#include "src/kernels/common/portable/table.h"
#include "src/kernels/common/recurrence.h"
#include "src/kernels/common/suppression.h"
#include "src/kernels/cpu/cpu.h"

namespace runner::cpu {
namespace {

using std::int64_t;

template <class Algorithm>
void run(const Arguments& arguments, Stream /*stream*/) {
  constexpr int64_t thread_cost = 256;
  const auto& algorithm = arguments.data<Algorithm>();
  const portable::Operands operands(arguments);
  for (int pass = 0; pass < std::ssize(algorithm.threads); ++pass) {
    const int64_t count = algorithm.threads.at(pass);
    const auto step = [&](int64_t thread, int /*worker*/) { algorithm(operands, pass, thread); };
    if (!algorithm.shares) for_each(arguments, count, thread_cost, step);
    for (int64_t thread = 0; algorithm.shares && thread < count; ++thread) step(thread, 0);
  }
}

/// The scratch also has a row of the weight for each worker.
Prepared prepare_recurrence(const Case& problem, const Choice& /*choice*/) {
  const Recurrence op(problem);
  return Prepared::of(op, op.scratch_bytes() + worker_scratch(4 * op.size));
}

void recur(const Arguments& arguments, Stream /*stream*/) {
  const auto& op = arguments.data<Recurrence>();
  const portable::Operands x(arguments);
  for (int64_t unit = 0; unit < op.units(); ++unit) op.begin(x, unit);
  void* const buffers = static_cast<char*>(arguments.scratch) + op.scratch_bytes();
  op.for_each_phase([&](const Recurrence::Phase& phase) {
    for_each(arguments, op.directions * op.size, 4 * op.batch * op.size,
             [&](int64_t i, int worker) {
               Recurrence::Unit unit{i / op.size, 0, i % op.size};
               std::array<const float*, 4> rows{};
               for (int gate = 0; gate < phase.gate_count; ++gate) {
                 rows.at(gate) = floats(arguments, Recurrence::weight,
                                        op.row(unit, phase.first_gate + gate) * op.size, 1, op.size,
                                        worker_part(buffers, 4 * op.size, worker) + gate * op.size);
               }
               for (; unit.item < op.batch; ++unit.item) {
                 const float* state =
                     op.state(x, phase) + (unit.direction * op.batch + unit.item) * op.size;
                 Recurrence::Sums sums{};
                 for (int gate = 0; gate < phase.gate_count; ++gate)
                   sums.at(gate) = dot(rows.at(gate), state, op.size);
                 op.finish(x, phase, unit, sums);
               }
             });
  });
}

void suppress(const Arguments& arguments, Stream /*stream*/) {
  const auto& op = arguments.data<Suppression>();
  const portable::Operands x(arguments);
  const float threshold = x.inputs[Suppression::threshold].load(0);
  const int64_t limit = op.bound(x.inputs[Suppression::limit], 0);
  for_each(arguments, op.lists, 64 * op.length, [&](int64_t list, int /*worker*/) {
    Box* const first = static_cast<Box*>(arguments.scratch) + list * op.length;
    Box* end = first;
    const int64_t count = op.bound(x.inputs[Suppression::counts], list);
    for (int64_t i = 0; i < op.length; ++i) {
      const Box box = op.box(x, list, i);
      const bool stays =
          i < count && end - first < limit &&
          std::none_of(
              first, end,
              [&](const Box& kept) { return Suppression::overlap(kept, box, threshold); });
      if (stays) *end++ = box;
      x.outputs[0].store(list * op.length + i, int64_t{stays ? 1 : 0});
    }
  });
}

/// Unlike most of the CPU's kernels, these may ask for contiguous operands.
KernelDef on_cpu(const KernelDef& def) {
  KernelDef result = reference(def.op, def);
  result.supports = def.supports;
  result.fallback = false;
  return result;
}

}  // namespace

void add_portable_kernels(KernelDefs& defs) {
  portable::for_each_algorithm(
      [&]<class Algorithm>(std::type_identity<Algorithm>, std::string_view, KernelDef def) {
        def.prepare = [](const Case& problem, const Choice&) {
          const Algorithm algorithm(problem);
          return Prepared::of(algorithm, algorithm.scratch_bytes);
        };
        def.launch = run<Algorithm>;
        defs.push_back(on_cpu(def));
      });
  for (const auto op : {ops::Rnn::name, ops::Gru::name, ops::Lstm::name}) {
    defs.push_back(on_cpu({.op = std::string(op),
                           .prepare = prepare_recurrence,
                           .launch = recur,
                           .describe_fault = Recurrence::describe_fault}));
  }
  const auto prepare_nms = [](const Case& problem, const Choice&) {
    const Suppression op(problem);
    return Prepared::of(op, op.scratch_bytes());
  };
  defs.push_back(
      on_cpu({.op = std::string(ops::Nms::name), .prepare = prepare_nms, .launch = suppress}));
}

}  // namespace runner::cpu
