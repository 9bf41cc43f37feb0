#include "src/kernels/common/collectives.h"

#include <cmath>

#include "runner/error.h"
#include "src/device/mpi_ranks.h"
#include "src/kernels/builtin.h"
#include "src/kernels/cpu/cpu.h"

// Every rank gathers all inputs, and then computes its own result from them.
namespace runner::cpu {
namespace {

detail::MpiRanks& ranks_of(const Arguments& arguments) {
  return static_cast<detail::MpiRanks&>(*arguments.problem.services->ranks);
}

template <class Use>
void with_all_inputs(const Arguments& arguments, const Use& use) {
  ranks_of(arguments).gather(arguments.inputs[0], arguments.problem.inputs[0].bytes(), use);
}

template <class Number>
Number combine(std::string_view op, Number a, Number b) {
  if (op != "sum") return (op == "max" ? b > a : b < a) || std::isnan(b) ? b : a;
  if constexpr (std::is_integral_v<Number>) {
    return static_cast<Number>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
  } else {
    return a + b;
  }
}

/// Reduces in rank order, so that every rank gets the same bits.
template <class Number>
void reduce_as(const Arguments& arguments, const std::byte* all) {
  const TensorDesc& input = arguments.problem.inputs[0];
  const std::int64_t count = arguments.problem.outputs[0].numel();
  const detail::Ranks& ranks = ranks_of(arguments);
  const std::int64_t first = count == input.numel() ? 0 : ranks.rank * count;
  const std::string op = arguments.problem.op.as<ops::AllReduce>().op;
  for (std::int64_t i = 0; i < count; ++i) {
    auto total = load_element<Number>(all, input.dtype, first + i);
    for (int rank = 1; rank < ranks.size; ++rank) {
      total = combine(op, total,
                      load_element<Number>(all, input.dtype, rank * input.numel() + first + i));
    }
    store_element(arguments.outputs[0], input.dtype, i, total);
  }
}

void reduce(const Arguments& arguments, Stream /*stream*/) {
  with_all_inputs(arguments, [&](const std::byte* all) {
    is_floating(arguments.problem.inputs[0].dtype) ? reduce_as<float>(arguments, all)
                                                   : reduce_as<std::int64_t>(arguments, all);
  });
}

/// Serves broadcast, and all_gather, whose `src` reads as 0.
void take(const Arguments& arguments, Stream /*stream*/) {
  const std::size_t bytes = arguments.problem.outputs[0].bytes();
  const std::int64_t source = arguments.problem.op.as<ops::Broadcast>().src;
  with_all_inputs(arguments, [&](const std::byte* all) {
    std::memcpy(arguments.outputs[0], all + source * bytes, bytes);
  });
}

void agree(const Arguments& arguments, Stream /*stream*/) {
  const auto& own = arguments.data<std::int64_t>();
  *arguments.output<std::int64_t>(0) = own;
  detail::MpiRanks& ranks = ranks_of(arguments);
  ranks.gather(&own, sizeof(own), [&](const std::byte* all) {
    for (int other = 0; other < ranks.size; ++other) {
      if (load_element<std::int64_t>(all, DType::i64, other) != own)
        throw Error(Code::rank, describe_disagreement(arguments.problem, other));
    }
  });
}

}  // namespace

void add_collective_kernels(KernelDefs& defs) {
  const auto add = [&](std::string_view op, KernelDef def) {
    defs.push_back(reference(op, std::move(def)));
    defs.back().supports = supports_collective;
  };
  add(ops::AllReduce::name, {.launch = reduce});
  add(ops::ReduceScatter::name, {.launch = reduce});
  add(ops::AllGather::name, {.launch = take});
  add(ops::Broadcast::name, {.launch = take});
  add(ops::RanksAgree::name, {.prepare = prepare_agreement, .launch = agree});
}

}  // namespace runner::cpu
