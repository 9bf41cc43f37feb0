#include "src/ops/fused/private_ops.h"
#include "src/ops/fused/experts.h"
#include "src/ops/fused/ranks_agree.h"
#include "src/ops/rules.h"
#include "src/ops/vision_rules.h"

namespace runner {

// A fused op needs no shape rule: those of its parts run.
OpDefs private_ops() {
  OpDefs defs;
  defs.add(define_op<ops::Relayout>({}));
  defs.add(define_op<ops::Chain>({.axis_order = order_of_input}));
  defs.add(define_op<ops::RowRegion>({}));
  defs.add(define_op<ops::HiddenRows>({.axis_order = order_of_input}));
  defs.add(define_op<ops::Routing>({}));
  defs.add(define_op<ops::Router>({}));
  defs.add(define_op<ops::FusedExperts>({.index_use = expert_ids}));
  defs.add(fused_conv_op());
  defs.add(conv_sum_op());
  defs.add(fused_group_norm_op());
  add_fused_linear_ops(defs);
  defs.add(define_op<ops::Gated>({.axis_order = order_of_input}),
           {.elementwise = Elementwise::costly});
  defs.add(define_op<ops::RanksAgree>(
      {.infer = [](const Inference&) { return Types{{DType::i64}}; }, .collective = true}));
  return defs;
}

}  // namespace runner
