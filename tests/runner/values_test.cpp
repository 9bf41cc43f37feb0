#include <cmath>
#include <limits>
#include <random>

#include "runner/fixtures.h"
#include "src/core/dim_bounds.h"
#include "src/core/dim_broadcast.h"

// Sizes and tensors.
namespace runner::test {
namespace {

TEST(Dims, SimplifyAndReadBack) {
  EXPECT_EQ(Dim("batch*tokens"), Dim(" tokens * batch "));
  EXPECT_EQ(Dim("(a+b)*(a-b)"), Dim("a*a - b*b"));
  EXPECT_EQ(Dim("batch*tokens*2048 // (tokens*batch)"), 2048);
  EXPECT_EQ(Dim("(4*n+6)//2"), Dim("2*n+3"));
  EXPECT_EQ(Dim("min(n, n+1)"), Dim("n"));
  EXPECT_EQ(Dim("-7//2"), -4);
  EXPECT_EQ(Dim("-7%2"), 1);
  EXPECT_EQ(Dim("max(1, 5, 3)"), 5);
  EXPECT_THAT(Dim("min(t, 512) * b % t").names(), ElementsAre("b", "t"));
  EXPECT_TRUE(Dim("länge").is_name());
  EXPECT_FALSE(Dim("2*n").is_name());
}

TEST(Dims, NestedDivisionsHaveOneForm) {
  EXPECT_EQ(Dim("(n-3)//2+1"), Dim("(n-1)//2"));
  EXPECT_EQ(Dim("(6*n+3)//4"), Dim("(3*n+1)//2"));
  EXPECT_EQ(Dim("((n-10)//5+1-3)//2+1"), Dim("n//10-1"));
  Dim frames = "n";
  for (int layer = 0; layer < 20; ++layer) frames = (frames + 2 - 3) / 2 + 1;
  EXPECT_EQ(to_string(frames), "((n+1048575)//1048576)");
}

TEST(Dims, BroadcastingAgainChangesNothing) {
  const Dim both = broadcast_dims("n", "2*(m//2)");
  EXPECT_EQ(broadcast_dims(both, "n"), both);
  EXPECT_EQ(broadcast_dims("2*(m//2)", both), both);
  const Dim three = broadcast_dims("k", both);
  EXPECT_EQ(broadcast_dims(both, three), three);
  EXPECT_EQ(three.substitute({{"n", 1}, {"m", 5}, {"k", 4}}), 4);
  EXPECT_EQ(three.substitute({{"n", 1}, {"m", 1}, {"k", 1}}), 0);
}

TEST(Dims, AScaledSizeRoundsItsProductToADouble) {
  const Dim size("scale(n + 1, 0.7)");
  EXPECT_EQ(size.substitute({{"n", 89}}), 62);
  EXPECT_EQ(size.substitute({{"n", 9}}), 7);
  EXPECT_EQ(Dim(to_string(size)), size);
  EXPECT_EQ(Dim("scale(3, 0.3333333333333333)"), 1);
  EXPECT_EQ(Dim("scale(-90, 7e-1)"), -63);
  EXPECT_EQ(Dim(to_string(Dim("scale(n, 1, 1.1)"))).substitute({{"n", 33}}), 29);
  EXPECT_TRUE(Dim("scale").is_name());
  const DimBounds bounds = bounds_of(size, {{"n", {9, 89}}});
  EXPECT_EQ(std::tuple(bounds.least, bounds.greatest, bounds.rising), std::tuple(7, 62, true));
  EXPECT_ERROR(Dim("scale(n, -1)"), Code::argument, "a positive number");
  EXPECT_ERROR(Dim("scale(n, inf)"), Code::argument, "a positive number");
  EXPECT_ERROR(Dim("scale(9, 1e300)"), Code::limit, "overflows");
}

TEST(Dims, RefuseBadText) {
  EXPECT_ERROR(Dim("n/2"), Code::argument, "n/2", "column 2");
  EXPECT_ERROR(Dim("(n"), Code::argument, "')'");
  EXPECT_ERROR(Dim(""), Code::argument, "a number or a name");
  EXPECT_ERROR(Dim("99999999999999999999"), Code::argument, "64-bit");
  EXPECT_ERROR(Dim("n//0"), Code::shape, "zero");
  EXPECT_ERROR(Dim("4611686018427387904*4"), Code::limit, "overflows");
  EXPECT_ERROR(Dim(std::string(500, '(')), Code::limit, "nests");
  EXPECT_ERROR(Dim("(a+b)*(c+d)*(e+f)*(g+h)*(i+j)*(k+l)*(m+n)"), Code::limit, "terms");
  EXPECT_ERROR(Dim("n").value(), Code::shape, "'n'");
}

// Each random expression is built twice: over names, and over the numbers that they stand for.
TEST(Dims, RandomExpressionsKeepTheirValueAndTheirBounds) {
  std::mt19937 random(1);
  const auto pick = [&](unsigned count) { return static_cast<int>(random() % count); };
  const DimRanges ranges{{"a", {0, 9}}, {"b", {0, 9}}};
  for (int trial = 0; trial < 2000; ++trial) {
    const DimValues values{{"a", pick(9)}, {"b", pick(10)}};
    std::vector<std::pair<Dim, Dim>> known{{"a", values.at("a")}, {"b", values.at("b")}};
    for (int step = 0; step < 4; ++step) {
      const int number = pick(9) - 3;
      known.emplace_back(number, number);
      const auto [x, y] = std::pair(known[pick(known.size())], known[pick(known.size())]);
      const int operation = pick(y.second == 0 ? 5 : 7);
      const auto apply = [&](const Dim& p, const Dim& q) {
        if (operation >= 5) return operation == 5 ? p / q : p % q;
        return std::array{p + q, p - q, p * q, min(p, q), max(p, q)}.at(operation);
      };
      known.emplace_back(apply(x.first, y.first), apply(x.second, y.second));
    }
    const auto& [expression, value] = known.back();
    ASSERT_EQ(expression.substitute(values), value) << to_string(expression);
    ASSERT_EQ(Dim(to_string(expression)), expression) << to_string(expression);
    const DimBounds bounds = bounds_of(expression, ranges);
    ASSERT_LE(bounds.least, value.value()) << to_string(expression);
    ASSERT_GE(bounds.greatest, value.value()) << to_string(expression);
    if (!bounds.rising) continue;
    const Dim further = expression.substitute({{"a", values.at("a") + 1}, {"b", values.at("b")}});
    ASSERT_GE(further.value(), value.value()) << to_string(expression);
  }
}

TEST(Tensors, RefuseWhatCannotExist) {
  EXPECT_ERROR(TensorDesc(DType::f32, {1LL << 40, 1LL << 40}), Code::limit, "overflows");
  EXPECT_ERROR(TensorDesc(DType::f32, {0, 1LL << 40, 1LL << 40}), Code::limit, "overflows");
  EXPECT_ERROR(TensorDesc(DType::f32, {2, -1}), Code::shape, "negative");
  EXPECT_ERROR(TensorDesc(DType::f32, {2}, {-1}), Code::shape, "negative");
  EXPECT_ERROR(TensorDesc(DType::f32, {1, 1, 1, 1, 1, 1, 1, 1, 1}), Code::limit, "rank 9");
  EXPECT_ERROR(Tensor::from<float>({3}, {1, 2}), Code::shape, "3 values");
  EXPECT_ERROR(Tensor::host(DType::f32, {4}).view({DType::f32, {4}}, 4), Code::shape,
               "does not fit");
  EXPECT_ERROR(parse_dtype("bf61"), Code::dtype, "bf16");
  EXPECT_EQ(parse_dtype(" torch.BFloat16"), DType::bf16);
}

TEST(Tensors, RelativeErrorIsNeverSmallForNaN) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const auto error = [](const Floats& a, const Floats& b) {
    return relative_error(Tensor::from({2}, a), Tensor::from({2}, b));
  };
  EXPECT_DOUBLE_EQ(error({3, 9}, {3, 4}), 1);
  EXPECT_EQ(error({-infinity, 1}, {-infinity, 1}), 0);
  EXPECT_EQ(error({NAN, 1}, {NAN, 1}), infinity);
  EXPECT_EQ(error({1, 0}, {0, 0}), infinity);
}

using RandomFill = OnEachDevice;

TEST_P(RandomFill, FollowsItsSeedAndItsDistribution) {
  const Context context({.device = device()});
  const auto draw = [&](DType dtype, std::int64_t count, std::uint64_t seed) {
    const Tensor tensor = context.zeros(dtype, {count + 1});
    random_fill(tensor.view({dtype, {count}}), seed, {.mean = 3, .deviation = 0.5F});
    Floats values = tensor.to_vector<float>();
    EXPECT_EQ(values.back(), 0) << "it wrote past the end";
    values.pop_back();
    return values;
  };
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    const Floats values = draw(dtype, 100'001, 1);
    double sum = 0;
    double squares = 0;
    for (const float value : values) {
      sum += value;
      squares += (value - 3) * (value - 3);
    }
    EXPECT_NEAR(sum / 100'001, 3, 0.01);
    EXPECT_NEAR(std::sqrt(squares / 100'001), 0.5, 0.01);
    EXPECT_NE(values.back(), 0);
    EXPECT_TRUE(values == draw(dtype, 100'001, 1));
    EXPECT_FALSE(values == draw(dtype, 100'001, 2));
  }
  EXPECT_THAT(draw(DType::i8, 999, 1), testing::Each(testing::Gt(0)));
}
INSTANTIATE_ON_EACH_DEVICE(RandomFill);

TEST(Tensors, RandomFillDoesNotDependOnThreads) {
  // The short one is too small to be shared among threads.
  const Context context({.device = Device::cpu()});
  EXPECT_TRUE(bits_of(random(context, DType::f32, {1 << 18}, 7))
                  .starts_with(bits_of(random(context, DType::f32, {8000}, 7))));
}

}  // namespace
}  // namespace runner::test
