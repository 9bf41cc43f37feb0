#include "benchmarks/policies/fit.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

#include "src/base/arithmetic.h"
#include "src/base/format.h"
#include "src/kernels/cuda/policy/attention.h"
#include "src/kernels/cuda/policy/gemm.h"
#include "src/kernels/cuda/policy/general_conv.h"

namespace runner::policies {
namespace {

using namespace cuda::policy;

struct Coefficients {
  GemmCoefficients gemm = fitted_gemm_coefficients;
  AttentionCoefficients attention = fitted_attention_coefficients;
  GeneralConvCoefficients general_conv = fitted_general_conv_coefficients;
};

using Numbers = std::array<double, sizeof(Coefficients) / sizeof(double)>;

/// A measured choice that a cost model covers.
struct Point {
  std::string name;
  double microseconds;
  std::function<double(const Coefficients&)> cost;
};

void add_gemm_points(const Measurement& measured, std::vector<Point>& points) {
  const Sample& s = measured.sample;
  const bool is_conv = s.family == "conv";
  const std::int64_t side = is_conv ? (s["side"] - 1) / s["stride"] + 1 : 0;
  const GemmSizes sizes{.rows = is_conv ? s["batch"] * side * side : s["rows"],
                        .columns = s[is_conv ? "filters" : "columns"],
                        .channels = s[is_conv ? "channels" : "k"],
                        .taps = is_conv ? s["taps"] * s["taps"] : 1,
                        .multiprocessors = measured.multiprocessors,
                        .residual = s["residual"] != 0,
                        .smooth = s["smooth"] + s["gated"] != 0};
  for (const auto& [kernel, name] :
       {std::pair(GemmKernel::narrow, "cuda.gemm_narrow"),
        {GemmKernel::wide, "cuda.gemm_wide"},
        {GemmKernel::tiles, is_conv ? "cuda.conv_warpgroup" : "cuda.gemm_tiles"},
        {GemmKernel::small_conv, "cuda.conv_tiled"}}) {
    for (const Tiling& tiling : tilings(kernel, sizes)) {
      const auto found = measured.microseconds.find(text("{}:{}", name, tiling.choice().name));
      if (found == measured.microseconds.end()) continue;
      points.push_back({found->first, found->second, [tiling, sizes](const Coefficients& c) {
                          return cost_of(tiling, sizes, c.gemm);
                        }});
    }
  }
}

void add_attention_points(const Measurement& measured, std::vector<Point>& points) {
  const Sample& s = measured.sample;
  const AttentionSizes sizes{.lines = s["batch"] * s["heads"],
                             .tokens = s["tokens"],
                             .slots = s["slots"],
                             .size = s["size"],
                             .value_size = s["size"],
                             .window = s["window"] < s["slots"] ? s["window"] : 0,
                             .multiprocessors = measured.multiprocessors,
                             .bias_bytes = s["bias"] != 0 ? 2 : 0,
                             .causal = s["causal"] != 0};
  for (const AttentionTiling& tiling : tilings(sizes)) {
    const auto found =
        measured.microseconds.find("cuda.attention_persistent:" + tiling.choice().name);
    if (found == measured.microseconds.end()) continue;
    points.push_back({found->first, found->second,
                      [tile = attention_tiles.at(tiling.index), sizes](const Coefficients& c) {
                        return cost_of(tile, sizes, c.attention);
                      }});
  }
  // The model does not tell the two choices of the other kernel apart.
  std::optional<Point> tiled;
  for (const auto& [name, time] : measured.microseconds) {
    if (name.starts_with("cuda.attention_tiled:") && (!tiled || time < tiled->microseconds))
      tiled = {name, time,
               [sizes](const Coefficients& c) { return tiled_attention_cost(sizes, c.attention); }};
  }
  if (tiled) points.push_back(*tiled);
}

void add_general_conv_points(const Measurement& measured, std::vector<Point>& points) {
  const Sample& s = measured.sample;
  const std::int64_t groups = std::max<std::int64_t>(s["groups"], 1);
  const std::int64_t row_bytes = s["channels"] / groups * (s["f32"] != 0 ? 4 : 2);
  // A transposed case has a stride of 2, and so four phases with a quarter of the taps each.
  const std::int64_t phases = s["transposed"] != 0 ? 4 : 1;
  const GeneralConvSizes sizes{
      .gemms = groups * phases,
      .pixels = s["batch"] * s["side"] * s["side"],
      .filters = s["filters"] / groups,
      .k_steps = divide_up<std::int64_t>(s["taps"] * s["taps"] / phases * row_bytes, 128),
      .multiprocessors = measured.multiprocessors,
      .copy_bytes = static_cast<int>(std::gcd(row_bytes, 16)),
      .is_f32 = s["f32"] != 0};
  for (const GeneralConvTiling& tiling : tilings(sizes)) {
    const auto found = measured.microseconds.find("cuda.conv_general:" + tiling.choice().name);
    if (found == measured.microseconds.end()) continue;
    points.push_back({found->first, found->second, [tiling, sizes](const Coefficients& c) {
                        return cost_of(tiling, sizes, c.general_conv);
                      }});
  }
}

std::vector<Point> points_of(const Measurement& measured) {
  std::vector<Point> points;
  const std::string& family = measured.sample.family;
  if (family == "linear" || family == "conv") add_gemm_points(measured, points);
  if (family == "general_conv") add_general_conv_points(measured, points);
  if (family == "attention") add_attention_points(measured, points);
  return points;
}

/// What matters is the order of a case's best choices. So this weighs the errors of their
/// logarithms by how near the best they are, or are thought to be, and counts an error that they
/// all share for little.
double loss_of(const std::vector<Point>& points, const Coefficients& coefficients) {
  constexpr double shared_weight = 0.1;
  std::vector<double> costs(points.size());
  std::ranges::transform(points, costs.begin(),
                         [&](const Point& point) { return point.cost(coefficients); });
  const double best = std::ranges::min_element(points, {}, &Point::microseconds)->microseconds;
  const double least = std::ranges::min(costs);
  double weights = 0;
  double errors = 0;
  double squares = 0;
  for (std::size_t i = 0; i < points.size(); ++i) {
    const double nearness = std::max(best / points[i].microseconds, least / costs[i]);
    const double weight = nearness * nearness * nearness * nearness;
    const double error = std::log(costs[i] / points[i].microseconds);
    weights += weight;
    errors += weight * error;
    squares += weight * error * error;
  }
  const double shared = errors / weights;
  return squares / weights - (1 - shared_weight) * shared * shared;
}

template <class Group>
std::string list_of(const Group& group) {
  std::vector<std::string> numbers;
  for (const double number :
       std::bit_cast<std::array<double, sizeof group / sizeof(double)>>(group))
    numbers.push_back(text("{:.3g}", number));
  return text("{{{}}}", join(numbers));
}

template <class... Groups>
std::string lists_of(const Groups&... groups) {
  return text("{{\n    {}}}", join(std::array{list_of(groups)...}, ",\n    "));
}

}  // namespace

/// A search along one coefficient at a time, by factors that shrink.
std::string fit(const std::vector<Measurement>& measurements) {
  constexpr int rounds = 60;
  // Holds back a coefficient that the measurements say little about.
  constexpr double stiffness = 2e-3;
  std::vector<std::vector<Point>> cases;
  for (const Measurement& measured : measurements) {
    if (std::vector<Point> points = points_of(measured); !points.empty())
      cases.push_back(std::move(points));
  }
  const auto start = std::bit_cast<Numbers>(Coefficients());
  const auto loss = [&](const Numbers& numbers) {
    double sum = 0;
    for (const auto& points : cases) sum += loss_of(points, std::bit_cast<Coefficients>(numbers));
    for (std::size_t i = 0; i < numbers.size(); ++i)
      sum += stiffness * std::pow(std::log(numbers.at(i) / start.at(i)), 2);
    return sum;
  };
  Numbers numbers = start;
  Numbers steps{};
  steps.fill(0.3);
  double least = loss(numbers);
  for (std::size_t turn = 0; turn < 2 * rounds * numbers.size(); ++turn) {
    const std::size_t i = turn % numbers.size();
    Numbers tried = numbers;
    tried.at(i) *= std::exp(steps.at(i));
    const double own = loss(tried);
    steps.at(i) *= own < least ? 1.5 : -0.7;
    if (own < least) std::tie(numbers, least) = std::pair(tried, own);
  }
  const auto [gemm, attention, general_conv] = std::bit_cast<Coefficients>(numbers);
  return text(
      "const GemmCoefficients fitted_gemm_coefficients{};\n\n"
      "const AttentionCoefficients fitted_attention_coefficients{};\n\n"
      "const GeneralConvCoefficients fitted_general_conv_coefficients{};\n",
      lists_of(gemm.narrow, gemm.wide, gemm.tiles, gemm.small_conv),
      lists_of(attention.persistent, attention.tiled), list_of(general_conv));
}

std::string preferred(const Measurement& measurement) {
  const std::vector<Point> points = points_of(measurement);
  const auto cheapest =
      std::ranges::min_element(points, {}, [](const Point& point) { return point.cost({}); });
  return cheapest != points.end() ? cheapest->name : measurement.planned;
}

}  // namespace runner::policies
