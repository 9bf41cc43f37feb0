#pragma once

#include <algorithm>
#include <string>

#include "runner/engine.h"
#include "runner/models/decoder.h"
#include "runner/runner.h"
#include "src/base/format.h"

// What each rank of a communicator checks, be it alone or one of several. Each gives "ok", or what
// is wrong.
namespace runner::test {

/// Every op, on inputs that are transposed and differ by rank and by launch. Three launches on the
/// same addresses take a GPU through a direct launch, a capture and a replay.
inline std::string check_collectives(const Context& context) {
  const std::int64_t rank = context.options().communicator.value().rank();
  const std::int64_t size = context.options().communicator.value().size();
  const auto stream = context.create_stream();
  for (const DType dtype :
       {DType::f32, DType::f16, DType::bf16, DType::i8, DType::u8, DType::i32, DType::i64}) {
    Graph graph;
    const Value x = graph.add(ops::Transpose{}, {graph.input("x", dtype, {"columns", 2 * size})});
    const Value own = graph.constant("own", Tensor::from<std::int64_t>({1}, {rank}));
    for (const char* op : {"sum", "max", "min"})
      graph.output(op, graph.add(ops::AllReduce{op}, {x}));
    // One that only some ranks read must still run on all.
    const Value unread = graph.add(ops::AllReduce{}, {x});
    graph.output("again", rank == 0 ? unread : x);
    graph.output("gathered", graph.add(ops::AllGather{size}, {x}));
    graph.output("scattered", graph.add(ops::ReduceScatter{size, "sum"}, {x}));
    graph.output("sent", graph.add(ops::Broadcast{size - 1}, {x}));
    graph.output("of_constants", graph.add(ops::AllReduce{"max"}, {own}));
    const OpsRunner runner(context, graph);

    for (const std::int64_t columns : {0, 1, 3, 1001}) {
      const std::int64_t count = 2 * size * columns;
      const Tensor input = context.empty(dtype, {columns, 2 * size});
      const Plan plan = runner.setup({input});
      const Bindings bindings{
          {input}, {}, plan.allocate_outputs(), context.allocate(plan.workspace_bytes())};
      for (std::int64_t launch = 0; launch < 3; ++launch) {
        // Small enough for every type to hold their sums exactly.
        const auto value = [&](std::int64_t owner, std::int64_t at) {
          return (at * (owner + 2) + launch) % 13;
        };
        std::vector<std::int64_t> given(count);
        std::map<std::string, std::vector<std::int64_t>> expected{{"of_constants", {size - 1}}};
        for (std::int64_t at = 0; at < count; ++at) {
          given[at % columns * 2 * size + at / columns] = value(rank, at);
          std::vector<std::int64_t> all(size);
          std::int64_t sum = 0;
          for (std::int64_t owner = 0; owner < size; ++owner) sum += all[owner] = value(owner, at);
          expected["sum"].push_back(sum);
          expected["again"].push_back(rank == 0 ? sum : all[rank]);
          expected["max"].push_back(std::ranges::max(all));
          expected["min"].push_back(std::ranges::min(all));
          expected["sent"].push_back(all.back());
          if (at / (2 * columns) == rank) expected["scattered"].push_back(sum);
        }
        for (std::int64_t at = 0; at < size * count; ++at) {
          expected["gathered"].push_back(value(at / count, at % count));
        }
        copy(input, Tensor::from(input.shape(), given).cpu(dtype), stream.get());
        runner.execute(plan, bindings, stream.get()).check();
        for (const auto& [name, tensor] : bindings.outputs) {
          if (tensor.to_vector<std::int64_t>() != expected[name])
            return text("'{}' of {} is wrong in launch {}", name, input.desc(), launch);
        }
      }
    }
  }
  return "ok";
}

/// An f32 checkpoint, spread over the ranks, against the same on this rank alone.
inline std::string check_llama(const Context& context, const std::filesystem::path& folder) {
  const models::Llama spread(context, folder, DType::f32);
  const models::Llama whole(Context({.device = context.device()}), folder, DType::f32);

  const auto layer_bytes = [](const models::Llama& model) {
    std::size_t bytes = 0;
    for (const auto& [name, weight] : model.graph().constants()) {
      if (name.find(".layers.") != std::string::npos && weight.shape().size() == 2)
        bytes += weight.bytes();
    }
    return static_cast<double>(bytes);
  };
  const double share = layer_bytes(spread) / layer_bytes(whole);
  if (share > 1.1 / context.options().communicator.value().size())
    return text("a rank holds {} of the layers", share);

  const Tensor ids = Tensor::from<std::int64_t>({2, 3}, {5, 36, 0, 17, 1, 2});
  const auto logits = [&](const models::Llama& model) {
    return OpsRunner(model.context(), model.graph()).run({ids})[0];
  };
  const double error = relative_error(logits(spread), logits(whole));
  if (error > 1e-5) return text("the logits differ by {}", error);

  const std::vector<models::TokenIds> prompts{{3, 30, 7, 11, 20}, {9}};
  for (const float temperature : {0.0F, 1.5F}) {
    const models::GenerateOptions options{
        .max_new_tokens = 12, .stop_at_eos = false, .sampling = {.temperature = temperature}};
    if (generate(spread, prompts, options) != generate(whole, prompts, options))
      return text("the tokens differ at the temperature {}", temperature);
  }

  Engine engine(spread.step_model(), {.max_batch = 2, .step_tokens = 4, .cache_tokens = 64});
  if (context.options().communicator.value().rank() == 0) {
    const Generation first = engine.submit({.prompt = prompts[0], .max_new_tokens = 12});
    const Generation second = engine.submit({.prompt = prompts[1], .max_new_tokens = 12});
    if (std::vector{first.wait(), second.wait()} !=
        generate(whole, prompts, {.max_new_tokens = 12}))
      return "the engine's tokens differ";
  }
  engine.close();
  return "ok";
}

}  // namespace runner::test
