#include "runner/models/bert.h"
#include "runner/models/llama.h"
#include "runner/ops_runner.h"
#include "support/support.h"

namespace runner::test {
namespace {

using ModelWorkspace = OnEachDevice;

/// Each graph of `models/`, at real widths, with the dimensions that it takes beyond the usual two.
std::vector<std::pair<Graph, DimValues>> graphs(const Context& context, std::int64_t layers) {
  const WeightSource any = [&](const std::string&, const TensorDesc& desc) {
    return context.empty(desc);
  };
  const models::Llama llama(context,
                            {.dtype = DType::bf16,
                             .vocab_size = 4000,
                             .hidden_size = 576,
                             .intermediate_size = 1536,
                             .num_hidden_layers = layers,
                             .num_attention_heads = 9,
                             .num_key_value_heads = 3,
                             .head_dim = 64},
                            any);
  const models::Bert bert(context,
                          {.dtype = DType::f16,
                           .vocab_size = 4000,
                           .hidden_size = 384,
                           .intermediate_size = 1536,
                           .num_hidden_layers = layers},
                          any);
  return {{llama.graph({.attention_mask = true}), {}},
          {llama.step_graph({.next_ids = true}), {{"slots", 1024}}},
          {bert.graph(), {}},
          {bert.graph({.attention_mask = true, .token_type_ids = true}), {}}};
}

TEST_P(ModelWorkspace, IsWithinAHundredthOfTheBoundAtAnyDepth) {
  const Context context({.device = device()});
  const auto shallow = graphs(context, 3);
  const auto deep = graphs(context, 12);
  for (std::size_t i = 0; i < deep.size(); ++i) {
    const OpsRunner few(context, shallow[i].first);
    const OpsRunner many(context, deep[i].first);
    for (const int batch : {1, 3, 32}) {
      for (const int tokens : {1, 2, 7, 77, 128, 500}) {
        DimValues dims = deep[i].second;
        dims.insert({{"batch", batch}, {"tokens", tokens}});
        const Plan plan = many.setup_for(dims);
        SCOPED_TRACE(testing::Message() << "graph " << i << ", " << batch << " x " << tokens);
        EXPECT_LE(plan.workspace_bytes(), plan.lower_bound_bytes() * 101 / 100);
        EXPECT_LE(plan.workspace_bytes(), few.setup_for(dims).workspace_bytes());
      }
    }
  }
}
INSTANTIATE_ON_EACH_DEVICE(ModelWorkspace);

}  // namespace
}  // namespace runner::test
