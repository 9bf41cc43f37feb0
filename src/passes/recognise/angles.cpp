// Recognises atan2 as PyTorch writes it into ONNX files. Written out, it gives NaN at the origin,
// which is where the spectrum of a silent frame lies, and -pi on the negative real axis, where the
// module gave pi.
#include <numbers>

#include "runner/ops.h"
#include "src/passes/matcher/rule.h"

namespace runner::rewrite {
namespace {

ValueId angle(Match& match) {
  const DType dtype = match.graph.dtype(match.result());
  return match.add_main(ops::Atan2{},
                        {match.cast(match["y"], dtype), match.cast(match["x"], dtype)});
}

const RuleSet rules([] {
  const Pattern x = value("x");
  const Pattern y = value("y");
  const Pattern slope = op(ops::Atan::name, {op(ops::Div::name, {y, x})});
  const Pattern pi = near(std::numbers::pi);
  const Pattern turned =
      op(ops::Where::name, {op(ops::Gt::name, {y, near(0)}), plus(slope, pi), minus(slope, pi)});
  return Rules{{.roots = {ops::Where::name},
                .needs = ops::Atan::name,
                .pattern = op(ops::Where::name, {op(ops::Lt::name, {x, near(0)}), turned, slope}),
                .replace = angle}};
});

}  // namespace
}  // namespace runner::rewrite
