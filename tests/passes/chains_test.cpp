#include <bit>
#include <cmath>
#include <set>

#include "passes/sources.h"
#include "runner/fixtures.h"
#include "src/base/json.h"
#include "src/device/gpu_cap.h"
#include "src/kernels/cuda/jit/compiler.h"
#include "src/ops/fused/private_ops.h"
#include "src/ops/fused/region.h"

// The generated kernels. The op harness has their layouts.
namespace runner::test {
namespace {

using enum DType;

constexpr std::int64_t ops_in_a_chain = 6;
const Floats specials{0,      -0.F,  1,     -1,   2,     0.5F,     -2.5F,    0.1F,   3,
                      127,    -128,  255,   300,  65504, 7e4,      1e-7F,    1e-40F, 0x1p31F,
                      -3e38F, 1e19F, 448.F, 1.5F, NAN,   INFINITY, -INFINITY};

/// Every elementwise op that takes a tensor of this type, with its operands.
std::vector<std::pair<Op, std::vector<Operand>>> uses_of(const Value& a, const Value& b) {
  const Context host({.device = Device::cpu()});
  const std::set<std::string> others{"assert", "cast", "copy_", "fill"};
  const std::set<std::string> divisions{"floor_divide", "trunc_divide", "remainder", "fmod"};
  std::vector<std::pair<Op, std::vector<Operand>>> uses{
      {ops::Add{-3}, {a, b}},      {ops::Gelu{"tanh"}, {a}},  {ops::Eq{}, {a, 0.1}},
      {ops::Pow{}, {a, 2}},        {ops::Clamp{}, {a, b, 3}}, {ops::Clamp{}, {a, {}, b}},
      {ops::Clamp{}, {a, 0.5, {}}}};
  for (const KernelDef& kernel : host.kernels()) {
    const auto& entry = detail::ContextState::of(host).registry()->entries().at(kernel.op);
    if (kernel.name != "cpu.elementwise" || entry.is_private || others.contains(kernel.op))
      continue;
    uses.push_back({Op(kernel.op), {a, b}});
    uses.back().second.resize(entry.def.inputs.size());
    // Any other integer divisor could be 0, which keeps the op out of chains.
    if (divisions.contains(kernel.op) && !is_floating(a.dtype())) uses.back().second[1] = -7;
  }
  const bool is_bool = a.dtype() == boolean;
  const std::set<std::string> not_for_bool{"sub",   "pow",  "neg",   "relu",  "abs",  "sign",
                                           "floor", "ceil", "round", "clamp", "trunc"};
  std::erase_if(uses, [&](const auto& use) {
    const std::string& op = use.first.name;
    return (!is_floating(a.dtype()) && (op == "gelu" || op == "silu" || op == "hardswish")) ||
           (is_floating(a.dtype()) && op.starts_with("bitwise_")) ||
           (is_bool && (not_for_bool.contains(op) || divisions.contains(op)));
  });
  return uses;
}

/// Chains in which `pick` chooses one op's result for each element, so that few hold them all.
Graph every_op(DType dtype) {
  Graph graph;
  const Value a = graph.input("a", dtype, {"n"});
  const Value b = graph.input("b", dtype, {"n"});
  const Value pick = graph.input("pick", i32, {"n"});
  // By the type of the result, since `where` would round it to another.
  std::map<DType, std::vector<Value>> results;
  for (const auto& [op, operands] : uses_of(a, b)) {
    const Value result = graph.add(op, operands);
    results[result.dtype()].push_back(result);
  }
  for (const auto& [type, own] : results) {
    for (std::int64_t first = 0; first < std::ssize(own); first += ops_in_a_chain) {
      Value picked = own[first];
      for (std::int64_t i = 1; i < ops_in_a_chain && first + i < std::ssize(own); ++i)
        picked = graph.add(ops::Where{}, {graph.add(ops::Eq{}, {pick, i}), own[first + i], picked});
      graph.output(text("{} {}", type, first), graph.add(ops::Cast{type}, {picked}));
    }
  }
  return graph;
}

/// Products that are then summed, and each type in turn as a step and as a result.
Graph roundings(DType dtype, bool with_f8) {
  Graph graph;
  const Value a = graph.input("a", dtype, {"n"});
  const Value b = graph.input("b", dtype, {"n"});
  const Value pick = graph.input("pick", i32, {"n"});
  Value picked = graph.add(ops::Add{}, {graph.add(ops::Mul{}, {a, b}), a});
  std::int64_t place = 0;
  for (const DType type : {f16, bf16, with_f8 ? f8e4m3 : f32, i8, u8, i32, boolean}) {
    const Value back = graph.add(ops::Cast{f32}, {graph.add(ops::Cast{type}, {a})});
    picked = graph.add(ops::Where{}, {graph.add(ops::Eq{}, {pick, ++place}), back, picked});
  }
  graph.output("picked", picked);
  for (const DType type : {with_f8 ? f8e4m3 : dtype == f32 ? f16 : f32, dtype == i64 ? i32 : i64})
    graph.output(text("{}", type), graph.add(ops::Cast{type}, {graph.add(ops::Mul{}, {a, b})}));
  return graph;
}

/// Each pair of special values under each pick, and then random ones.
TensorList operands_for(DType dtype) {
  const std::int64_t paired = std::ssize(specials) * std::ssize(specials) * ops_in_a_chain;
  const std::int64_t count = 3 * paired + 5;
  const Context host({.device = Device::cpu()});
  Floats a = random(host, f32, {count}, 1, is_floating(dtype) ? 3 : 40).to_vector<float>();
  Floats b = random(host, f32, {count}, 2, 3).to_vector<float>();
  std::vector<std::int32_t> pick(count);
  for (std::int64_t i = 0; i < count; ++i) {
    pick[i] = static_cast<std::int32_t>(i % ops_in_a_chain);
    if (i >= paired) continue;
    a[i] = specials[i / ops_in_a_chain % specials.size()];
    b[i] = specials[i / ops_in_a_chain / specials.size()];
  }
  return {Tensor::from({count}, a).cpu(dtype), Tensor::from({count}, b).cpu(dtype),
          Tensor::from({count}, pick)};
}

/// With one spelling for every NaN.
std::vector<std::int64_t> elements_of(const Tensor& tensor) {
  if (!is_floating(tensor.dtype())) return tensor.to_vector<std::int64_t>();
  std::vector<std::int64_t> bits;
  for (const float value : tensor.to_vector<float>())
    bits.push_back(std::bit_cast<std::uint32_t>(std::isnan(value) ? NAN : value));
  return bits;
}

class ChainsOfEachType : public testing::TestWithParam<DType> {};

TEST_P(ChainsOfEachType, GiveTheBitsOfTheUnfusedKernels) {
  SKIP_WITHOUT_GPU();
  const Context fused({.device = Device::cuda()});
  const Context apart({.device = Device::cuda(), .fuse = false});
  const TensorList inputs = operands_for(GetParam());
  const bool with_f8 = list_gpus()[0].compute_capability >= 89;
  for (const Graph& graph : {every_op(GetParam()), roundings(GetParam(), with_f8)}) {
    const TensorList actual = OpsRunner(fused, graph).run(inputs);
    for (const auto& [name, expected] : OpsRunner(apart, graph).run(inputs)) {
      const auto got = elements_of(actual.at(name));
      const auto wanted = elements_of(expected);
      const std::size_t at = std::ranges::mismatch(got, wanted).in1 - got.begin();
      EXPECT_EQ(at, got.size()) << text("'{}' has {:#x}, not {:#x}, for {} and {} at pick {}", name,
                                        got[at], wanted[at], inputs[0].to_vector<float>()[at],
                                        inputs[1].to_vector<float>()[at], at % ops_in_a_chain);
    }
  }
  for (const auto& [kernel, launches] : fused.statistics().launches)
    EXPECT_EQ(launches > 0, kernel == "nvrtc.chain") << kernel;
}
INSTANTIATE_TEST_SUITE_P(, ChainsOfEachType,
                         testing::Values(f32, f16, bf16, i8, u8, i32, i64, boolean),
                         [](const auto& type) { return text("{}_cuda", type.param); });

/// A chain between two softmaxes of x [rows, columns].
Graph between_softmaxes(const std::string& name = "scaled") {
  Graph graph;
  const Value x = graph.input("x", f32, {"rows", "columns"});
  const Value row = graph.input(name + " by", f32, {"columns"});
  const Value scaled = graph.add(ops::Mul{}, {graph.add(ops::Softmax{}, {x}), row}, name);
  graph.output("y", graph.add(ops::Softmax{}, {graph.add(ops::Sub{}, {scaled, 0.25})}));
  return graph;
}

TEST(Chains, CompileOnceForAllShapesAndWorkInPlace) {
  SKIP_WITHOUT_GPU();
  const Context context({.device = Device::cuda(), .launch = Launch::graph});
  const OpsRunner runner(context, between_softmaxes());
  runner.prepare({{"rows", {1, 64}}, {"columns", {1, 64}}});
  EXPECT_EQ(context.statistics().library_plans, 1);
  const OpsRunner apart(Context({.device = Device::cuda(), .fuse = false}), between_softmaxes());
  for (const Shape& shape : std::vector<Shape>{{1, 1}, {5, 3}, {2000, 1024}, {333, 1001}}) {
    const TensorList inputs{random(context, f32, shape, 1),
                            shifted(context, random(context, f32, {shape[1]}, 2))};
    EXPECT_EQ(runner.setup(inputs).buffers().size(), 1);
    EXPECT_TRUE(bits_of(runner.run(inputs)[0]) == bits_of(apart.run(inputs)[0]));
  }
  EXPECT_EQ(context.statistics().library_plans, 1);
}

TEST(Chains, ReachBeyondTwoBillionElements) {
  SKIP_WITHOUT_GPU();
  constexpr std::int64_t rows = 65537;
  constexpr std::int64_t columns = 40001;
  if (list_gpus()[0].memory_bytes < std::size_t{2} * rows * columns) GTEST_SKIP() << "a small GPU";
  Graph graph;
  const Value down = graph.add(ops::Arange{.end = rows, .dtype = u8}, {});
  const Value along = graph.add(ops::Arange{.end = columns, .dtype = u8}, {});
  const Value sum = graph.add(ops::Add{}, {graph.add(ops::Unsqueeze{1}, {down}), along});
  graph.output("y", graph.add(ops::Select{0, -2}, {graph.add(ops::Mul{}, {sum, 3})}));
  const Context context({.device = Device::cuda()});
  const auto row = OpsRunner(context, graph).run({})[0].to_vector<std::uint8_t>();
  EXPECT_EQ(context.statistics().launches["nvrtc.chain"], 1);
  for (std::int64_t i = 0; i < columns; ++i) ASSERT_EQ(row[i], (rows - 2 + i) * 3 % 256) << i;
}

using ProbedChains = OnEachDevice;

TEST_P(ProbedChains, AnOverflowInsideIsNamedAndAMaskIsNot) {
  Graph graph;
  const Value x = graph.input("x", f16, {3});
  const Value grown = graph.add(ops::Exp{}, {graph.add(ops::Mul{}, {x, 2})}, "grown");
  const Value kept = graph.add(ops::Clamp{}, {grown, 0, 9});
  const Value masked = graph.add(ops::Where{}, {graph.add(ops::Gt{}, {x, 0}), kept, -INFINITY});
  graph.output("y", graph.add(ops::Add{}, {masked, x}));
  const auto run = [&](Options options, float last) {
    options.device = device();
    const Tensor input = Tensor::from<float>({3}, {-1, 0.3F, last}).cpu(f16);
    return bits_of(OpsRunner(Context(options), graph).run({input})[0]);
  };
  EXPECT_EQ(run({.overflow = Overflow::stop}, 1), run({}, 1));
  EXPECT_ERROR(run({.overflow = Overflow::stop}, 6), Code::probe, "grown (", "1 Inf");
  EXPECT_EQ(run({.verify = true, .guard = true}, 6), run({}, 6));
}

TEST_P(ProbedChains, ADumpOfAnInnerOpIsSoundJson) {
  const TempDir folder;
  const Context context({.device = device(), .dump = folder.path(), .dump_nodes = {"sub"}});
  static_cast<void>(OpsRunner(context, between_softmaxes())
                        .run({random(context, f32, {2, 3}, 1), random(context, f32, {3}, 2)}));
  std::vector<std::string> ops;
  for (const auto& file : std::filesystem::recursive_directory_iterator(folder.path())) {
    if (file.path().filename() == "node.json")
      ops.push_back(parse_json(read_file(file.path())).at("op", "").string(""));
  }
  EXPECT_THAT(ops, ElementsAre(device().is_cuda() ? ops::Chain::name : "sub"));
}
INSTANTIATE_ON_EACH_DEVICE(ProbedChains);

#if RUNNER_WITH_CUDA
TEST(Nvrtc, TheSourceHoldsNoNameSizeOrInclude) {
  const std::vector<std::string> sources = sources_of(between_softmaxes(), 1);
  ASSERT_EQ(sources.size(), 1);
  EXPECT_EQ(sources, sources_of(between_softmaxes("\"; } #error"), 4096));
  EXPECT_THAT(sources[0], Not(HasSubstr("#include")));
}

TEST(Nvrtc, CompilesEveryOpAndTypeWithoutAGpu) {
  if (!library_info(Library::nvrtc).available) GTEST_SKIP() << "needs NVRTC";
  // A capped card gets PTX.
  const char* start = gpu::cap() != nullptr ? "//" : "\177ELF";
  for (const auto& [graph, architecture] :
       {std::pair(every_op(f16), 80), std::pair(every_op(i32), 90),
        std::pair(roundings(i64, true), 90)}) {
    const std::vector<std::string> sources = sources_of(graph, 9);
    EXPECT_EQ(sources.size(), graph.outputs().size());
    for (const std::string& source : sources)
      EXPECT_THAT(jit::compile(source, architecture, nullptr), testing::StartsWith(start));
  }
  EXPECT_ERROR(jit::compile("nonsense", 90, nullptr), Code::library, "NVRTC", "generated.cu");
}

TEST(Nvrtc, TheDiskKeepsCodeBySourceAndArchitectureAndDropsDamage) {
  if (!library_info(Library::nvrtc).available) GTEST_SKIP() << "needs NVRTC";
  const TempDir folder;
  Tally tally;
  int warnings = 0;
  DiskStore disk(folder.path(), tally, [&](std::string_view) { ++warnings; });
  const std::string source = "__global__ void first() {}";
  const std::string code = jit::compile(source, 90, &disk);
  EXPECT_EQ(jit::compile(source, 90, &disk), code);
  EXPECT_EQ(tally.hits, 1);

  const std::filesystem::path entry = std::filesystem::directory_iterator(folder.path())->path();
  std::string damaged = read_file(entry);
  damaged[damaged.size() / 2] ^= 1;
  folder.write(entry, damaged);
  EXPECT_EQ(jit::compile(source, 90, &disk), code);
  EXPECT_EQ(warnings, 1);
  EXPECT_NE(jit::compile(source, 80, &disk), code);
  EXPECT_NE(jit::compile("__global__ void second() {}", 90, &disk), code);
  EXPECT_EQ(tally.hits, 1);
  EXPECT_EQ(jit::compile(source, 90, &disk), code);
  EXPECT_EQ(tally.hits, 2);
}
#endif

}  // namespace
}  // namespace runner::test
