// Matrix products, and Einsum as a series of them.
#include <algorithm>

#include "runner/ops.h"
#include "src/formats/onnx/node.h"

namespace runner::onnx {
namespace {

Term scaled(const Term& x, double factor) { return factor == 1 ? x : x * factor; }

Term gemm(const Node& node) {
  const Term a = node.flag("transA") ? transpose(node[0]) : node[0];
  const bool is_linear = node.flag("transB");
  const double alpha = node.real("alpha", 1);
  const double beta = node.real("beta", 1);
  const Term c = beta != 0 ? node.optional(2) : Term();
  if (is_linear && c && alpha == 1 && beta == 1 && c.shape() == Dims{node[1].dim(0)})
    return emit("linear", {a, node[1], c});
  const Term result = scaled(emit(is_linear ? "linear" : "matmul", {a, node[1]}), alpha);
  return c ? result + scaled(c, beta) : result;
}

Term fused_matmul(const Node& node) {
  const auto operand = [&](std::size_t input, std::string_view letter) {
    Term x = node[input];
    if (x.rank() < 2) return x;
    if (node.flag(text("transBatch{}", letter))) {
      Integers axes = axes_from(0, x.rank());
      std::rotate(axes.begin(), axes.begin() + 1, axes.end() - 1);
      x = permute(x, axes);
    }
    return node.flag(text("trans{}", letter)) ? transpose(x) : x;
  };
  return scaled(emit("matmul", {operand(0, "A"), operand(1, "B")}), node.real("alpha", 1));
}

bool has(std::string_view letters, char letter) {
  return letters.find(letter) != std::string_view::npos;
}

/// The letters of `letters` that are in `others`, or that are not.
std::string among(std::string letters, std::string_view others, bool wanted = true) {
  std::erase_if(letters, [&](char letter) { return has(others, letter) != wanted; });
  return letters;
}

/// A tensor with a letter for each axis. The axes of an ellipsis get digits.
struct Labelled {
  Term x;
  std::string letters;

  [[nodiscard]] Integers axes_of(std::string_view own) const {
    Integers axes;
    for (const char letter : own) axes.push_back(static_cast<std::int64_t>(letters.find(letter)));
    return axes;
  }
  [[nodiscard]] Dims sizes_of(std::string_view own) const {
    Dims sizes;
    for (const std::int64_t axis : axes_of(own)) sizes.push_back(x.dim(axis));
    return sizes;
  }
  /// Sums over every axis whose letter is not needed.
  [[nodiscard]] Labelled keeping(std::string_view needed) const {
    const Integers axes = axes_of(among(letters, needed, false));
    return {axes.empty() ? x : cast(emit(ops::Sum{axes}, {x}), x.dtype()), among(letters, needed)};
  }
  /// With the axes of `batch`, and then those of `rows` and of `columns` each merged into one.
  [[nodiscard]] Term matrices(const std::string& batch, const std::string& rows,
                              const std::string& columns) const {
    Dims shape = sizes_of(batch);
    shape.insert(shape.end(), {product(sizes_of(rows)), product(sizes_of(columns))});
    return reshape(permute(x, axes_of(batch + rows + columns)), shape);
  }
};

Labelled contracted(const Labelled& a, const Labelled& b, std::string_view needed) {
  const std::string shared = among(a.letters, b.letters);
  const std::string batch = among(shared, needed);
  const std::string inner = among(shared, needed, false);
  const std::string rows = among(a.letters, shared, false);
  const std::string columns = among(b.letters, shared, false);
  const Term all =
      emit("matmul", {a.matrices(batch, rows, inner), b.matrices(batch, inner, columns)});
  Dims shape = all.shape();
  shape.resize(batch.size());
  for (const Dims& sizes : {a.sizes_of(rows), b.sizes_of(columns)})
    shape.insert(shape.end(), sizes.begin(), sizes.end());
  return {reshape(all, shape), batch + rows + columns};
}

/// Puts the last `count` digits in place of an ellipsis.
std::string spelled_out(std::string letters, std::int64_t count) {
  constexpr std::string_view digits = "76543210";
  const std::size_t dots = letters.find("...");
  if (dots != std::string::npos)
    letters.replace(dots, 3, digits.substr(digits.size() - std::clamp<std::int64_t>(count, 0, 8)));
  return letters;
}

/// A letter that is repeated within one term takes the diagonal of its axes.
Labelled diagonals_of(Labelled own) {
  for (std::size_t first = 0; first < own.letters.size();) {
    const std::size_t second = own.letters.find(own.letters[first], first + 1);
    if (second == std::string::npos) {
      ++first;
      continue;
    }
    const auto axis = static_cast<std::int64_t>(first);
    const Term pair = move_axis(own.x, static_cast<std::int64_t>(second), axis + 1);
    const Dim size = pair.dim(axis);
    Dims shape = pair.shape();
    *shape.erase(shape.begin() + axis) = size * size;
    Builder& builder = pair.builder();
    own.x = take(reshape(pair, shape), axis, builder.range(0, size) * builder.integer(size + 1));
    own.letters.erase(second, 1);
  }
  return own;
}

Term einsum(const Node& node) {
  const std::string equation = among(node.attribute("equation").text, " ", false);
  if (equation.size() > 1024) fail(Code::limit, "its equation is above the limit of 1,024 letters");
  const std::size_t arrow = std::min(equation.find("->"), equation.size());
  std::vector<Labelled> operands;
  std::string used;
  for (std::size_t start = 0; start <= arrow;) {
    const std::size_t end = std::min(equation.find(',', start), arrow);
    const std::string letters = equation.substr(start, end - start);
    const Term x = node[operands.size()];
    operands.push_back({x, spelled_out(letters, x.rank() + 3 - std::ssize(letters))});
    if (std::ssize(operands.back().letters) != x.rank())
      fail(Code::shape, "'{}' does not fit {}", letters, x.shape());
    used += operands.back().letters;
    operands.back() = diagonals_of(operands.back());
    start = end + 1;
  }
  std::string result;
  for (char letter = 'A'; letter <= 'z'; ++letter) {
    if (std::ranges::count(used, letter) == 1) result += letter;
  }
  result = spelled_out(arrow < equation.size() ? equation.substr(arrow + 2) : "..." + result,
                       std::ssize(among("01234567", used)));
  if (operands.size() != node.inputs.size() || !among(result, used, false).empty())
    fail(Code::shape, "the equation '{}' does not fit its inputs", equation);

  const auto needed_from = [&](std::size_t first) {
    std::string needed = result;
    for (std::size_t i = first; i < operands.size(); ++i) needed += operands[i].letters;
    return needed;
  };
  Labelled sum = operands[0].keeping(needed_from(1));
  for (std::size_t i = 1; i < operands.size(); ++i)
    sum =
        contracted(sum, operands[i].keeping(sum.letters + needed_from(i + 1)), needed_from(i + 1));
  return permute(sum.x, sum.axes_of(result));
}

}  // namespace

void add_product_ops(Translations& all) {
  all["MatMul"] = [](const Node& n) {
    // That is how exporters write a linear over tokens.
    const bool is_layer = n[0].rank() > 2 && n[1].rank() == 2;
    return is_layer ? emit("linear", {n[0], transpose(n[1])}) : emit("matmul", {n[0], n[1]});
  };
  all["Gemm"] = gemm;
  all["Einsum"] = einsum;
  all["com.microsoft.FusedMatMul"] = fused_matmul;
}

}  // namespace runner::onnx
