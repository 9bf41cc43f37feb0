#include <algorithm>
#include <bit>
#include <limits>

#include "runner/ops.h"
#include "src/base/arithmetic.h"
#include "src/base/elements.h"
#include "src/kernels/cuda/jit/row_frames.h"
#include "src/kernels/cuda/jit/source.h"

namespace runner::jit {
namespace {

/// The arguments of RowLayout in rows.cuh.
struct Layout {
  explicit Layout(const Region& region) : width(static_cast<int>(region.width)) {
    vector = row_vector(width);
    segments = region.pairs_halves ? 2 : 1;
    const int vectors = width / segments / vector;
    double best = 0;
    for (int packs = 1; packs * segments <= (vector == 8 ? 4 : 8); ++packs) {
      const int needed = divide_up(vectors, packs);
      const int team =
          needed <= 32 ? static_cast<int>(std::bit_ceil<unsigned>(needed)) : round_up(needed, 32);
      // Lanes should not idle, a thread should have 16 to 24 elements in flight, a team should read
      // whole sectors, and one of several warps has to use a barrier.
      const int elements = packs * segments * vector;
      const double score = static_cast<double>(vectors) / (team * packs) *
                           (elements < 16   ? 0.8
                            : elements > 24 ? 0.95
                                            : 1) *
                           (team < 4    ? 0.7
                            : team > 32 ? 0.95
                                        : 1);
      if (team > 512 || score <= best) continue;
      best = score;
      segment_packs = packs;
      lanes = team;
    }
    block = lanes * std::max(128 / lanes, 1);
  }

  int width;
  int vector;
  int segments;
  int segment_packs = 1;
  int lanes = 1;
  int block;
};

/// Writes the kernel's body. A value is an array with the thread's part of a row, or one number for
/// the whole row.
class Writer {
 public:
  explicit Writer(const Case& problem)
      : problem_(problem), region_(*problem.op.region), frames_(region_) {}

  std::string write() && {
    for (std::size_t move = frames_.moves.size(); move-- > 0;) write_frame(move);
    code_ += "  begin_kernel();\n";
    for (std::size_t i = 0; i < region_.loads; ++i) write_load(i);
    for (const Region::Step& step : region_.steps) write_step(step);
    code_ += "  if (Rows::row() >= p.rows) return;\n";
    write_store(0, std::ssize(values_) - 1);
    for (std::size_t i = 0; i < region_.stores.size(); ++i) write_store(i + 1, region_.stores[i]);
    return std::move(code_);
  }

 private:
  [[nodiscard]] bool is_array(std::int64_t id) const {
    return id != Region::left_out && arrays_[id];
  }

  [[nodiscard]] std::string operand(const Region::Step& step, std::size_t i,
                                    std::string_view absent = "") const {
    const bool is_given = i < step.operands.size() && step.operands[i] != Region::left_out;
    return is_given ? values_[step.operands[i]].element : std::string(absent);
  }

  void write_frame(std::size_t move) {
    const std::size_t step = frames_.moves[move];
    const std::size_t result = frames_.of_values[region_.loads + step];
    const std::string& kind = region_.steps[step].op.name;
    code_ += kind == RowMove::reshape ? text("  const unsigned row{} = row{};\n", move + 1, result)
                                      : text(
                                            "  bool inside{0};\n  const unsigned row{0} = "
                                            "moved_row<{1}>(p.moves[{2}], row{3}, inside{0});\n",
                                            move + 1, kind == RowMove::roll, move, result);
  }

  void write_load(std::size_t i) {
    const TensorDesc& input = problem_.inputs[i];
    const std::string dtype = spell(input.dtype);
    const std::string from = text("p.inputs[{}], row{}", i, frames_.of_values[i]);
    const bool is_wide = input.rank() > 0 && input.shape.back() > 1;
    std::string element = text("v{}", i);
    if (!is_wide) {
      code_ += input.rank() == 0
                   ? text("  const auto v{0} = load_scalar<{1}>(p.inputs[{0}]);\n", i, dtype)
                   : text("  const auto v{} = load_for_row<{}>({});\n", i, dtype, from);
    } else {
      // A rotary embedding's table may have one entry for both elements of a pair.
      const bool is_half = input.shape.back() != region_.width;
      const bool interleaved = is_half && is_interleaved_table(i);
      code_ += text("  auto v{} = Rows::load<{}, {}, {}>({});\n", i, dtype, interleaved ? 2 : 1,
                    is_half && !interleaved, from);
      element += interleaved ? "[e / 2]" : "[e]";
    }
    values_.push_back({element, input.dtype, input.rank() > 0});
    arrays_.push_back(is_wide);
  }

  [[nodiscard]] bool is_interleaved_table(std::size_t load) const {
    return std::ranges::any_of(region_.steps, [&](const Region::Step& step) {
      return std::ranges::count(step.operands, static_cast<std::int64_t>(load)) > 0 &&
             step.op.as<ops::RotaryEmbedding>().interleaved;
    });
  }

  /// Defines a number for the whole row, and returns its name.
  std::string reduced(std::string_view how, const std::string& term) {
    const std::string name = text("r{}", reductions_++);
    code_ += text("  const float {} = Rows::{}[&](int e) {{ return {}; }});\n", name, how, term);
    return name;
  }

  std::string norm(const Region::Step& step) {
    const double eps =
        step.op.as<ops::RmsNorm>().eps.value_or(std::numeric_limits<float>::epsilon());
    std::string x = operand(step, 0);
    if (step.op.name == ops::LayerNorm::name) x = text("({} - {})", x, reduced("mean(", x));
    const std::string variance = reduced("mean(", text("{0} * {0}", x));
    return text("{} * rsqrtf({} + {}) * {} + {}", x, variance, spell(static_cast<float>(eps)),
                operand(step, 1, "1.F"), operand(step, 2, "-0.F"));
  }

  std::string softmax(const Region::Step& step) {
    const std::string x = operand(step, 0);
    const std::string weight =
        text("expf({} - {})", x,
             reduced("reduce(-INFINITY, [](float a, float b) { return fmaxf(a, b); }, ", x));
    return text("{} * (1 / {})", weight, reduced("sum(", weight));
  }

  std::string rotary(const Region::Step& step) {
    const bool interleaved = step.op.as<ops::RotaryEmbedding>().interleaved;
    const std::string partner = text("[&](int e) {{ return {}; }}({})", operand(step, 0),
                                     interleaved ? "e ^ 1" : "(e + Rows::count / 2) % Rows::count");
    return text("{} * {} + ({} ? -{} : {}) * {}", operand(step, 0), operand(step, 1),
                interleaved ? "e % 2 == 0" : "e < Rows::count / 2", partner, partner,
                operand(step, 2));
  }

  /// The step's result before it is rounded, and whether that is an array.
  std::pair<std::string, bool> expression(const Region::Step& step) {
    const std::string& op = step.op.name;
    const std::string x = operand(step, 0);
    if (op == ops::LayerNorm::name || op == ops::RmsNorm::name) return {norm(step), true};
    if (op == ops::Softmax::name) return {softmax(step), true};
    if (op == ops::RotaryEmbedding::name) return {rotary(step), true};
    if (op == ops::Sum::name || op == ops::Mean::name) return {reduced(op + "(", x), false};
    if (op == ops::Amax::name)
      return {reduced("reduce(-INFINITY, math::Extreme{true}, ", x), false};
    if (op == ops::Amin::name)
      return {reduced("reduce(INFINITY, math::Extreme{false}, ", x), false};
    if (op == RowMove::pad) {
      const float fill = narrow_to_float(step.op.as<ops::Pad>().value);
      return {text("inside{} ? {} : {}", frames_.of_values[step.operands[0]], x, spell(fill)),
              true};
    }
    return {elementwise_expression(step, values_),
            std::ranges::any_of(step.operands, [&](std::int64_t id) { return is_array(id); })};
  }

  void write_step(const Region::Step& step) {
    if (RowMove::is_move(step.op) && step.op.name != RowMove::pad) {
      values_.push_back(values_[step.operands[0]]);
      return arrays_.push_back(true);
    }
    const auto [result, as_array] = expression(step);
    const std::string name = text("v{}", values_.size());
    const std::string rounded = text("settle<{}>({})", spell(step.dtype), result);
    as_array ? write_array(name, step.dtype, rounded)
             : void(code_ += text("  const auto {} = {};\n", name, rounded));
    values_.push_back({as_array ? name + "[e]" : name, step.dtype, has_axes(step, values_)});
    arrays_.push_back(as_array);
  }

  void write_array(const std::string& name, DType dtype, const std::string& element) {
    code_ += text(
        "  {0} {1}[Rows::count];\n#pragma unroll\n  for (int e = 0; e < Rows::count; ++e) {1}[e] = "
        "{2};\n",
        is_floating(dtype) ? "float" : "math::Int", name, element);
  }

  void write_store(std::size_t output, std::int64_t id) {
    const SourceValue& value = values_[id];
    const std::size_t frame = frames_.of_values[id];
    if (!is_array(id)) {
      code_ += text(
          "  if (Rows::lane() == 0) static_cast<Bits<{0}>*>(p.outputs[{1}])[row{2}] = "
          "bits_of<{0}>({3});\n",
          spell(value.dtype), output, frame, value.element);
      return;
    }
    write_array(text("out{}", output), value.dtype, value.element);
    code_ += text("  Rows::store<{0}>(p.outputs[{1}], row{2}, out{1});\n", spell(value.dtype),
                  output, frame);
  }

  const Case& problem_;
  const Region& region_;
  RowFrames frames_;
  std::vector<SourceValue> values_;
  std::vector<bool> arrays_;
  int reductions_ = 0;
  std::string code_;
};

}  // namespace

Source row_source(const Case& problem) {
  constexpr const char* name = "row_region";
  const Layout layout(*problem.op.region);
  // Threads beyond the last row repeat it, since the shuffles and barriers need them.
  const std::string kernel =
      text(R"(
namespace runner::jit {{
extern "C" __global__ void __launch_bounds__({0}) {1}(const __grid_constant__ RowParams<{2}> p) {{
  using Rows = RowLayout<{3}, {4}, {5}, {6}, {7}, {0}>;
  const unsigned row0 = min(Rows::row(), p.rows - 1);
{8}}}
}}
)",
           layout.block, name, problem.inputs.size(), layout.width, layout.vector, layout.segments,
           layout.segment_packs, layout.lanes, Writer(problem).write());
  return {name, kernel, layout.block, layout.block / layout.lanes};
}

}  // namespace runner::jit
