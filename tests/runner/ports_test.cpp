#include <random>
#include <set>

#include "runner/fixtures.h"
#include "src/runner/execute/overlap.h"

namespace runner::test {
namespace {

/// Output i is the negation of input i.
Graph negations(std::size_t count, std::int64_t size) {
  Graph graph;
  for (std::size_t i = 0; i < count; ++i) {
    graph.output(text("y{}", i),
                 graph.add(ops::Neg{}, {graph.input(text("x{}", i), DType::f32, {size})}));
  }
  return graph;
}

TEST(Ports, ManyAreFoundByNameInAnyOrder) {
  constexpr std::size_t count = 2000;
  TensorMap inputs;
  for (std::size_t i = 0; i < count; ++i) {
    inputs[text("x{}", i)] = Tensor::from<float>({1}, {static_cast<float>(i)});
  }
  const TensorList outputs =
      OpsRunner(Context({.device = Device::cpu()}), negations(count, 1)).run(inputs);
  for (std::size_t i = 0; i < count; ++i) {
    ASSERT_EQ(outputs[i].to_vector<float>()[0], -static_cast<float>(i));
  }
}

TEST(Ports, AnOutputThatSharesAnElementWithAStridedInputIsRefused) {
  Graph graph;
  graph.output("y", graph.add(ops::Neg{}, {graph.input("x", DType::f32, {4, 3})}));
  const OpsRunner runner(Context({.device = Device::cpu()}), graph);
  const Tensor matrix = runner.context().zeros(DType::f32, {4, 6});
  const auto execute = [&](std::size_t first_output_column) {
    const TensorDesc columns(DType::f32, {4, 3}, {6, 1});
    const Tensor x = matrix.view(columns);
    const Tensor y = matrix.view(columns, first_output_column * sizeof(float));
    const Plan plan = runner.setup({x}, {}, {y});
    runner.execute(plan, {{x}, {}, {y}, runner.context().allocate(plan.workspace_bytes())});
  };
  EXPECT_ERROR(execute(2), Code::argument, "output 'y' is written, and overlaps the input 'x'");
  EXPECT_NO_THROW(execute(3));
}

std::set<std::uintptr_t> bytes_of(const Extent& extent) {
  std::set<std::uintptr_t> bytes;
  const TensorDesc& desc = *extent.with_gaps;
  const std::size_t element = size_of(desc.dtype);
  for (std::int64_t i = 0; i < desc.numel(); ++i) {
    const std::int64_t at =
        i / desc.shape[1] * desc.strides[0] + i % desc.shape[1] * desc.strides[1];
    for (std::size_t byte = 0; byte < element; ++byte)
      bytes.insert(extent.begin + at * element + byte);
  }
  return bytes;
}

TEST(Ports, JustTheOverlapsThatAComparisonOfAllBytesFindsAreFound) {
  std::mt19937 bits(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  const auto below = [&](std::uint32_t end) { return static_cast<std::int64_t>(bits() % end); };
  const auto collide = [](const Extent& a, const Extent& b) {
    if (a.with_gaps == nullptr || b.with_gaps == nullptr) {
      return a.begin < b.begin + b.bytes && b.begin < a.begin + a.bytes;
    }
    return std::ranges::any_of(
        bytes_of(a), [theirs = bytes_of(b)](std::uintptr_t byte) { return theirs.contains(byte); });
  };
  constexpr int trials = 20000;
  int overlaps = 0;
  for (int trial = 0; trial < trials; ++trial) {
    std::array<TensorDesc, 4> descs;
    std::vector<Extent> extents;
    for (TensorDesc& desc : descs) {
      const std::int64_t row = trial % 2 == 0 ? 12 * below(3) : below(24);
      desc = {
          below(3) == 0 ? DType::f16 : DType::f32, {1 + below(4), 1 + below(3)}, {row, below(4)}};
      extents.push_back({static_cast<std::uintptr_t>(4096 + below(60) * size_of(desc.dtype)),
                         desc.bytes(), below(3) == 0, below(8) == 0 ? nullptr : &desc});
    }
    bool expected = false;
    for (const Extent& a : extents) {
      for (const Extent& b : extents) expected |= &a != &b && a.written && collide(a, b);
    }
    const auto found = find_overlap(extents);
    ASSERT_EQ(found.has_value(), expected) << trial;
    if (!found) continue;
    ++overlaps;
    ASSERT_TRUE(extents[found->first].written &&
                collide(extents[found->first], extents[found->second]));
  }
  EXPECT_GT(overlaps, trials / 10);
  EXPECT_LT(overlaps, trials * 9 / 10);
}

}  // namespace
}  // namespace runner::test
