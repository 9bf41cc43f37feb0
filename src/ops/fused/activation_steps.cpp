#include "src/ops/fused/activation_steps.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "runner/ops.h"
#include "src/base/elements.h"
#include "src/ops/fused/region.h"

namespace runner {
namespace {

using Kind = ActivationSteps::Kind;

constexpr std::array<std::pair<std::string_view, Kind>, 5> functions{{
    {ops::Sigmoid::name, Kind::sigmoid},
    {ops::Tanh::name, Kind::tanh},
    {ops::Exp::name, Kind::exp},
    {ops::Expm1::name, Kind::expm1},
    {ops::Log1p::name, Kind::log1p},
}};

class Compiler {
 public:
  explicit Compiler(const Region& region) : region_(region) {}

  /// Appends the steps that leave the region's value `id` in `v`.
  bool compile(std::int64_t id) {
    id = uncast(id);
    if (id == 0) return true;
    const Region::Step& step = step_of(id);
    const std::string& op = step.op.name;
    const std::vector<std::int64_t>& in = step.operands;
    if (!keeps_precision(step)) return false;
    for (const auto& [name, kind] : functions) {
      if (op == name) return compile(in[0]) && emit(kind);
    }
    if (op == ops::Relu::name) return compile(in[0]) && emit(Kind::clamp, 0, HUGE_VALF);
    if (op == ops::Hardswish::name) {
      return uncast(in[0]) == 0 && emit(Kind::affine, 1.F / 6, 0.5F) && emit(Kind::clamp, 0, 1) &&
             emit(Kind::times_input);
    }
    if (op == ops::Neg::name) return compile(in[0]) && emit(Kind::affine, -1, -0.F);
    if (op == ops::Clamp::name) return clamp(in);
    if (op == ops::Where::name) return input_above(in);
    const bool commutes = step.op == ops::Add{} || op == ops::Mul::name;
    return in.size() == 2 &&
           (binary(step.op, in[0], in[1]) || (commutes && binary(step.op, in[1], in[0])));
  }

  ActivationSteps program;

 private:
  [[nodiscard]] const Region::Step& step_of(std::int64_t id) const { return region_.steps[id - 1]; }

  /// The program computes in f32, and so cannot round to a coarser type than the result's.
  [[nodiscard]] bool keeps_precision(const Region::Step& step) const {
    return step.dtype == DType::f32 || step.dtype == region_.steps.back().dtype;
  }

  [[nodiscard]] std::int64_t uncast(std::int64_t id) const {
    while (id > 0 && step_of(id).op.name == ops::Cast::name && keeps_precision(step_of(id)))
      id = step_of(id).operands[0];
    return id;
  }

  [[nodiscard]] std::optional<float> number(std::int64_t id) const {
    if (id <= 0 || step_of(id).op.name != ops::Full::name) return std::nullopt;
    return narrow_to_float(step_of(id).op.as<ops::Full>().fill_value);
  }

  bool emit(Kind kind, float a = 0, float b = 0) {
    if (program.count == ActivationSteps::most) return false;
    program.steps[program.count++] = {kind, a, b};
    return true;
  }

  /// Appends nothing if it fails.
  bool binary(const Op& op, std::int64_t first, std::int64_t second) {
    const int count = program.count;
    if (compile(first) && combine(op, first, second)) return true;
    program.count = count;
    return false;
  }

  bool combine(const Op& op, std::int64_t first, std::int64_t second) {
    if (const std::optional<float> c = number(second)) {
      if (op.name == ops::Mul::name) return emit(Kind::affine, *c, -0.F);
      if (op.name == ops::Div::name)
        return std::isnormal(1 / *c) && emit(Kind::affine, 1 / *c, -0.F);
      if (op.name == ops::Pow::name) return *c == 2 && emit(Kind::square);
      if (op == ops::Add{}) return emit(Kind::affine, 1, *c);
      return op == ops::Sub{} && emit(Kind::affine, 1, -*c);
    }
    const bool multiplies = op.name == ops::Mul::name;
    if (multiplies && uncast(first) == uncast(second)) return emit(Kind::square);
    return uncast(second) == 0 && (multiplies || op == ops::Add{}) &&
           emit(multiplies ? Kind::times_input : Kind::plus_input);
  }

  bool clamp(const std::vector<std::int64_t>& in) {
    const auto bound = [&](std::size_t i, float absent) {
      return i >= in.size() || in[i] == Region::left_out ? absent : number(in[i]).value_or(NAN);
    };
    const float low = bound(1, -HUGE_VALF);
    const float high = bound(2, HUGE_VALF);
    return low <= high && compile(in[0]) && emit(Kind::clamp, low, high);
  }

  /// where(x > c, x, ...), as in leaky ReLU, ELU and softplus.
  bool input_above(const std::vector<std::int64_t>& in) {
    if (in[0] == 0 || step_of(in[0]).op.name != ops::Gt::name || uncast(in[1]) != 0) return false;
    const std::vector<std::int64_t>& compared = step_of(in[0]).operands;
    const std::optional<float> bound = number(compared[1]);
    return bound && uncast(compared[0]) == 0 && compile(in[2]) && emit(Kind::input_above, *bound);
  }

  const Region& region_;
};

}  // namespace

std::optional<ActivationSteps> ActivationSteps::of(const Region& region) {
  // A failed alternative is compiled again, so the work may double with each step.
  constexpr std::size_t most_region_steps = 20;
  Compiler compiler(region);
  if (region.steps.size() > most_region_steps || !compiler.compile(std::ssize(region.steps)))
    return std::nullopt;
  return compiler.program;
}

}  // namespace runner
