#include <gmock/gmock.h>
#include <runner/mem_solver.h>
#include <runner/models/decoder.h>
#include <runner/runner.h>

// Written as a user would, by position and by name, on the public headers alone.
namespace {

using namespace runner;
using testing::ElementsAre;

struct Scale {
  static constexpr std::string_view name = "acme.scale";
  double factor = 1;
  void fields(auto&& field) { field("factor", factor); }
};

Context context_with_scale() {
  Context context({.device = Device::cpu(),
                   .log = LogLevel::error,
                   .launch = Launch::automatic,
                   .fuse = true,
                   .tune = Tune::heuristic,
                   .overflow = Overflow::stop});
  context.register_op(define_op<Scale>({.inputs = {"input"}, .infer = [](const Inference& node) {
                                          node.require_dtype(0, {DType::f32});
                                          return std::vector{node.input(0)};
                                        }}));
  context.register_kernel(
      {.name = "acme.scale_cpu",
       .op = "acme.scale",
       .backend = Backend::cpu,
       .prepare =
           [](const Case& problem, const Choice&) {
             return Prepared::of(static_cast<float>(problem.op.as<Scale>().factor));
           },
       .launch =
           [](const Arguments& arguments, Stream) {
             for (std::int64_t i = 0; i < arguments.problem.outputs[0].numel(); ++i)
               arguments.output<float>(0)[i] =
                   arguments.input<float>(0)[i] * arguments.data<float>();
           }});
  return context;
}

TEST(FirstApi, BuildsPlansExecutesAndSaves) {
  const Context context = context_with_scale();
  Graph inner("inner", context);
  inner.output("y", inner.add(Scale{2}, {inner.input("x", DType::f32, {"n", 2})}, "twice"));

  Graph graph("outer", context);
  const Value x = graph.input("x", DType::f32, {"rows", 2});
  const Value seen = graph.state("seen", DType::i64, {});
  const Value weight = graph.constant("weight", Tensor::from<float>({2, 2}, {1, -1, 2, 3}));
  Value y = graph.add(ops::Relu{}, {graph.add(ops::Linear{}, {x, weight, {}}, "product")});
  y = graph.add(ops::Reshape{{x.dim(0) * 2}}, {graph.call(inner, {y}, "layer.0")[0]});
  graph.add(ops::Copy{}, {seen, graph.add(Op("add", {{"alpha", 1.0}}), {seen, 1})});
  graph.output("y", y);

  const OpsRunner runner(context,
                         graph_from_json(context, graph_to_json(graph), graph.constants()));
  const Tensor workspace = context.allocate(runner.prepare({{"rows", {1, 8}}}));
  std::vector<float> values{1, 2, 3, 0};
  const Tensor input = Tensor::borrow(values.data(), {DType::f32, {2, 2}}, Device::cpu());
  const Tensor count = context.zeros(DType::i64, {});
  const Plan plan = runner.setup({{"x", input}});
  const Tensor output = context.empty(plan.outputs()[0]);
  const auto stream = context.create_stream();

  runner
      .execute(plan,
               {.inputs = {input}, .states = {count}, .outputs = {output}, .workspace = workspace},
               stream.get())
      .check();
  const Execution step = plan.bind({{input}, {count}, {output}, workspace});
  step.launch(stream.get());
  step.check();
  EXPECT_THAT(output.to_vector<float>(), ElementsAre(0, 16, 6, 12));
  EXPECT_EQ(relative_error(runner.run({input}, {count}).at("y"), output), 0);
  EXPECT_THAT(count.to_vector<std::int64_t>(), ElementsAre(3));
  EXPECT_EQ(context.statistics().launches.at("acme.scale_cpu"), 3U);
  EXPECT_GE(plan.workspace_bytes(), plan.lower_bound_bytes());
  try {
    static_cast<void>(runner.setup({TensorDesc(DType::f32, {2, 3})}));
    ADD_FAILURE() << "a wrong shape was taken";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), Code::shape);
  }
}

TEST(FirstApi, GeneratesAndSolves) {
  const Context context({.device = Device::cpu()});
  const models::LlamaConfig config{.dtype = DType::f32,
                                   .vocab_size = 9,
                                   .hidden_size = 8,
                                   .intermediate_size = 8,
                                   .num_hidden_layers = 1,
                                   .num_attention_heads = 2,
                                   .num_key_value_heads = 1,
                                   .head_dim = 4};
  const models::Llama llama(context, config, [&](const std::string& name, const TensorDesc& desc) {
    const Tensor tensor = context.empty(desc);
    random_fill(tensor, name.size(), {.mean = 0, .deviation = 1});
    return tensor;
  });
  models::Decoder decoder(llama, 1, 8);
  const models::TokenIds first = decoder.step({{1, 2}});
  EXPECT_THAT(models::generate(llama, {{1, 2}}, {.max_new_tokens = 2})[0],
              ElementsAre(first[0], decoder.step({first})[0]));

  const std::vector<mem::Buffer> buffers{{0, 2, 1024}, {1, 3, 512}, {2, 4, 1024}};
  EXPECT_EQ(mem::solve(buffers, {.capacity = 2048}).height, 1536);
}

}  // namespace
