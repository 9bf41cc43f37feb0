#include "kernels/builtin.h"

namespace runner {

KernelDefs builtin_kernels(Backend backend) {
  KernelDefs defs;
  if (backend == Backend::cpu) {
    cpu::add_elementwise_kernels(defs);
    cpu::add_product_kernels(defs);
    cpu::add_row_kernels(defs);
    cpu::add_attention_kernel(defs);
    cpu::add_sequence_kernels(defs);
  }
  return defs;
}

}  // namespace runner
