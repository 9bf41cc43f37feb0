#include "src/base/fork.h"
#include "src/formats/onnx/node.h"

namespace runner::onnx {

const Translations& translations() {
  static constinit Lazy<Translations> lazy;
  return lazy.get([] {
    Translations all;
    for (const auto add : {add_elementwise_ops,
                           add_shape_ops,
                           add_indexing_ops,
                           add_reduction_ops,
                           add_convolution_ops,
                           add_resize_ops,
                           add_norm_ops,
                           add_product_ops,
                           add_attention_ops,
                           add_contrib_attention_ops,
                           add_control_ops,
                           add_selection_ops,
                           add_pool_ops,
                           add_sampling_ops,
                           add_recurrent_ops,
                           add_signal_ops,
                           add_random_ops,
                           add_quantised_ops,
                           add_contrib_quantised_ops,
                           add_loss_ops}) {
      add(all);
    }
    return all;
  });
}

}  // namespace runner::onnx
