#include "benchmarks/policies/families.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "runner/runner.h"
#include "src/base/format.h"

namespace runner::policies {
namespace {

using Random = std::mt19937_64;

std::int64_t one_of(Random& random, std::initializer_list<std::int64_t> values) {
  return values.begin()[random() % values.size()];
}

/// A multiple of `step` whose logarithm is uniform.
std::int64_t between(Random& random, double least, double most, std::int64_t step = 1) {
  const double share = static_cast<double>(random() % 1'000'000) / 1e6;
  return step *
         std::max<std::int64_t>(
             std::llround(least * std::pow(most / least, share) / static_cast<double>(step)), 1);
}

/// Draws until the case's `work` is within the bounds, beyond which all choices are alike.
template <class Draw, class Work>
Sample within(double least, double most, const Draw& draw, const Work& work) {
  for (;;) {
    Sample sample = draw();
    const auto own = static_cast<double>(work(sample));
    if (own >= least && own <= most) return sample;
  }
}

std::int64_t width(Random& random, double least, double most) {
  const std::int64_t size = between(random, least, most);
  const std::int64_t step = size < 200 ? 8 : size < 700 ? 32 : 128;
  return (size + step / 2) / step * step;
}

std::int64_t pixels(const Sample& s) { return s["batch"] * s["side"] * s["side"]; }

Sample image(Random& random, std::string family, std::int64_t channels) {
  return {std::move(family),
          {{"batch", between(random, 0.7, 64)},
           {"side", one_of(random, {7, 8, 14, 16, 20, 28, 32, 40, 56, 64, 80, 112})},
           {"channels", channels}}};
}

Sample with(Sample sample, std::initializer_list<std::pair<const std::string, std::int64_t>> more) {
  sample.sizes.insert(more);
  return sample;
}

Value weights(Graph& graph, const Context& context, const char* name, const Shape& shape) {
  return graph.constant(name, context.zeros(DType::f16, shape));
}

Value channels_last(Graph& graph, const char* name, const Dims& shape, DType dtype = DType::f16) {
  const Value stored = graph.input(name, dtype, {shape[0], shape[2], shape[3], shape[1]});
  return graph.add(ops::Permute{{0, 3, 1, 2}}, {stored});
}

Value image_of(Graph& graph, const Sample& s, DType dtype = DType::f16) {
  return channels_last(graph, "x", {s["batch"], s["channels"], s["side"], s["side"]}, dtype);
}

Sample draw_linear(Random& random) {
  const auto draw = [&] {
    const std::int64_t kind = one_of(random, {0, 0, 0, 1, 1, 1, 2, 2, 3, 4});
    const std::int64_t columns = width(random, 64, 8192);
    return Sample{"linear",
                  {{"rows", between(random, 65, 100'000)},
                   {"columns", kind == 3   ? (columns + 63) / 64 * 64
                               : kind == 4 ? columns + 3
                                           : columns},
                   {"k", width(random, 64, 8192)},
                   {"residual", kind == 1},
                   {"smooth", kind == 2},
                   {"gated", kind == 3}}};
  };
  return within(5e7, 2.5e10, draw,
                [](const Sample& s) { return s["rows"] * (s["columns"] + 100) * (s["k"] + 300); });
}

Value build_linear(Graph& graph, const Context& context, const Sample& s) {
  const Value x = graph.input("x", DType::f16, {s["rows"], s["k"]});
  const Value y =
      graph.add(ops::Linear{}, {x, weights(graph, context, "weight", {s["columns"], s["k"]}),
                                weights(graph, context, "bias", {s["columns"]})});
  if (s["gated"] != 0) {
    const std::int64_t half = s["columns"] / 2;
    const Value gate = graph.add(ops::Silu{}, {graph.add(ops::Narrow{1, 0, half}, {y})});
    return graph.add(ops::Mul{}, {gate, graph.add(ops::Narrow{1, half, half}, {y})});
  }
  if (s["residual"] != 0)
    return graph.add(ops::Add{}, {y, graph.input("r", DType::f16, {s["rows"], s["columns"]})});
  return s["smooth"] != 0 ? graph.add(ops::Gelu{}, {y}) : y;
}

Sample draw_conv(Random& random) {
  const auto draw = [&] {
    const std::int64_t kind = one_of(random, {0, 1, 2});
    return with(image(random, "conv", width(random, 16, 2560)),
                {{"filters", width(random, 16, 2048)},
                 {"taps", one_of(random, {1, 3})},
                 {"stride", one_of(random, {1, 1, 1, 2})},
                 {"residual", kind == 1},
                 {"smooth", kind == 2}});
  };
  return within(5e6, 2.5e10, draw, [](const Sample& s) {
    return pixels(s) * (s["filters"] + 100) * (s["channels"] * s["taps"] * s["taps"] + 300);
  });
}

Sample draw_depthwise(Random& random) {
  const auto draw = [&] {
    const std::int64_t channels = width(random, 16, 1500);
    const std::int64_t taps = one_of(random, {3, 3, 5, 7});
    return with(image(random, "depthwise", channels),
                {{"filters", channels},
                 {"groups", channels},
                 {"taps", taps},
                 {"stride", taps == 7 ? 1 : one_of(random, {1, 1, 2})},
                 {"smooth", one_of(random, {0, 1})}});
  };
  return within(2e4, 2e7, draw, [](const Sample& s) { return pixels(s) * s["channels"]; });
}

Sample draw_grouped(Random& random) {
  const auto draw = [&] {
    const std::int64_t groups = between(random, 2, 64, 2);
    const std::int64_t channels = groups * one_of(random, {4, 8, 16, 24, 32, 48, 64});
    return with(image(random, "grouped", channels), {{"filters", channels},
                                                     {"groups", groups},
                                                     {"taps", 3},
                                                     {"stride", one_of(random, {1, 1, 2})}});
  };
  return within(5e4, 1.5e7, draw, [](const Sample& s) { return pixels(s) * s["channels"]; });
}

Value build_conv(Graph& graph, const Context& context, const Sample& s) {
  const std::int64_t groups = std::max<std::int64_t>(s["groups"], 1);
  Value y =
      graph.add(ops::Conv2d{.stride = {s["stride"]}, .padding = {s["taps"] / 2}, .groups = groups},
                {image_of(graph, s),
                 weights(graph, context, "weight",
                         {s["filters"], s["channels"] / groups, s["taps"], s["taps"]}),
                 weights(graph, context, "bias", {s["filters"]})});
  if (s["residual"] != 0) y = graph.add(ops::Add{}, {y, channels_last(graph, "r", y.shape())});
  return s["smooth"] != 0 ? graph.add(ops::Silu{}, {y}) : y;
}

/// A case in f32, or a transposed one, or one with odd channels, or one with wide groups.
Sample draw_general_conv(Random& random) {
  const auto draw = [&] {
    const std::int64_t kind = one_of(random, {0, 0, 1, 2, 3});
    const std::int64_t groups = kind == 3 ? between(random, 2, 16) : 1;
    const auto channels = [&] {
      return kind == 3   ? groups * 64
             : kind == 2 ? width(random, 8, 400) + one_of(random, {1, 2, 4})
                         : width(random, 8, 1024);
    };
    const std::int64_t inputs = channels();
    return with(image(random, "general_conv", inputs),
                {{"filters", channels()},
                 {"groups", groups},
                 {"taps", kind == 1 ? one_of(random, {2, 4}) : one_of(random, {1, 3, 3})},
                 {"f32", kind == 0},
                 {"transposed", kind == 1}});
  };
  return within(5e6, 1e10, draw, [](const Sample& s) {
    return pixels(s) * (s["filters"] + 30) *
           (s["channels"] / s["groups"] * s["taps"] * s["taps"] + 100) * (1 + 3 * s["f32"]);
  });
}

Value build_general_conv(Graph& graph, const Context& context, const Sample& s) {
  const DType dtype = s["f32"] != 0 ? DType::f32 : DType::f16;
  const std::int64_t taps = s["taps"];
  const Value x = image_of(graph, s, dtype);
  const auto weight = [&](std::int64_t first, std::int64_t second) {
    return graph.constant("weight", context.zeros(dtype, {first, second, taps, taps}));
  };
  if (s["transposed"] != 0) {
    return graph.add(ops::ConvTranspose2d{.stride = {2}, .padding = {taps / 2 - 1}},
                     {x, weight(s["channels"], s["filters"])});
  }
  return graph.add(ops::Conv2d{.padding = {taps / 2}, .groups = s["groups"]},
                   {x, weight(s["filters"], s["channels"] / s["groups"])});
}

Sample draw_attention(Random& random) {
  const auto draw = [&] {
    const std::int64_t tokens = between(random, 65, 4096);
    const std::int64_t kind = one_of(random, {0, 0, 0, 1, 1, 2, 3, 4});
    return Sample{"attention",
                  {{"batch", between(random, 0.7, 64)},
                   {"heads", one_of(random, {4, 8, 12, 16, 32})},
                   {"tokens", tokens},
                   {"slots", kind == 4 ? between(random, 40, 600) : tokens},
                   {"size", one_of(random, {32, 40, 64, 64, 64, 72, 80, 96, 128, 128, 160, 256})},
                   {"causal", kind == 1},
                   {"window", kind == 2 ? between(random, 32, 512) : 0},
                   {"bias", kind == 3 && tokens % 8 < 4}}};
  };
  return within(5e7, 3e10, draw, [](const Sample& s) {
    return s["batch"] * s["heads"] * s["tokens"] * (s["slots"] + 300) * (s["size"] + 64);
  });
}

Value build_attention(Graph& graph, const Context& /*context*/, const Sample& s) {
  const auto heads = [&](const char* name, std::int64_t tokens) {
    return graph.add(ops::Transpose{1, 2},
                     {graph.input(name, DType::f16, {s["batch"], tokens, s["heads"], s["size"]})});
  };
  ops::Attention op{.is_causal = s["causal"] != 0};
  if (s["window"] != 0) op.sliding_window = s["window"];
  std::vector<Operand> operands{
      heads("q", s["tokens"]), heads("k", s["slots"]), heads("v", s["slots"]), {}, {}};
  if (s["bias"] != 0)
    operands.emplace_back(graph.input("bias", DType::f16, {s["heads"], s["tokens"], s["slots"]}));
  return graph.add(op, operands);
}

Sample draw_norm(Random& random) {
  const auto draw = [&] {
    return Sample{"norm",
                  {{"rows", between(random, 1, 200'000)}, {"width", width(random, 32, 8192)}}};
  };
  return within(1e3, 2e7, draw, [](const Sample& s) { return s["rows"] * s["width"]; });
}

Value build_norm(Graph& graph, const Context& context, const Sample& s) {
  return graph.add(ops::LayerNorm{}, {graph.input("x", DType::f16, {s["rows"], s["width"]}),
                                      weights(graph, context, "weight", {s["width"]}),
                                      weights(graph, context, "bias", {s["width"]})});
}

Sample draw_group_norm(Random& random) {
  return within(
      5e4, 2e7, [&] { return image(random, "group_norm", between(random, 64, 2560, 64)); },
      [](const Sample& s) { return pixels(s) * s["channels"]; });
}

Value build_group_norm(Graph& graph, const Context& context, const Sample& s) {
  const Value y = graph.add(ops::GroupNorm{32},
                            {image_of(graph, s), weights(graph, context, "weight", {s["channels"]}),
                             weights(graph, context, "bias", {s["channels"]})});
  return graph.add(ops::Silu{}, {y});
}

}  // namespace

Sample Sample::parse(const std::string& line) {
  std::istringstream words(line);
  Sample sample;
  words >> sample.family;
  for (std::string name; std::getline(words >> std::ws, name, '=');) {
    if (!(words >> sample.sizes[name]))
      fail(Code::argument, "'{}' is no case, such as 'norm rows=8 width=768'", line);
  }
  return sample;
}

std::string Sample::line() const {
  std::string words = family;
  for (const auto& [name, size] : sizes) words += size != 0 ? text(" {}={}", name, size) : "";
  return words;
}

std::int64_t Sample::operator[](std::string_view name) const {
  const auto found = sizes.find(name);
  return found != sizes.end() ? found->second : 0;
}

const std::vector<Family>& families() {
  static const std::vector<Family> all{{"linear", draw_linear, build_linear},
                                       {"conv", draw_conv, build_conv},
                                       {"depthwise", draw_depthwise, build_conv},
                                       {"grouped", draw_grouped, build_conv},
                                       {"general_conv", draw_general_conv, build_general_conv},
                                       {"attention", draw_attention, build_attention},
                                       {"norm", draw_norm, build_norm},
                                       {"group_norm", draw_group_norm, build_group_norm}};
  return all;
}

const Family& family_named(std::string_view name) {
  const auto found = std::ranges::find(families(), name, &Family::name);
  if (found == families().end()) fail(Code::argument, "there is no family '{}'", name);
  return *found;
}

}  // namespace runner::policies
