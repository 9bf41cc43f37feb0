#include "src/kernels/common/portable/table.h"
#include "src/kernels/cuda/primitives/launch.cuh"

// Each pass of a portable algorithm is one launch.
namespace runner::cuda {
namespace {

constexpr int threads = 256;

template <class Algorithm>
struct Params {
  Algorithm algorithm;
  portable::Operands operands{};
  int pass = 0;
};

template <class Algorithm>
__global__ void __launch_bounds__(threads) run_pass(const __grid_constant__ Params<Algorithm> p) {
  begin_kernel();
  for (int64_t i = global_thread(); i < p.algorithm.threads[p.pass]; i += grid_threads())
    p.algorithm(p.operands, p.pass, i);
}

template <class Algorithm>
Prepared prepare(const Case& problem, const Choice& /*choice*/) {
  const Algorithm algorithm(problem);
  return prepared_launch<Params<Algorithm>>({run_pass<Algorithm>, 1, threads, 0, {algorithm}},
                                            algorithm.scratch_bytes);
}

template <class Algorithm>
void launch(const Arguments& arguments, Stream stream) {
  auto launcher = arguments.data<Launcher<Params<Algorithm>>>();
  Params<Algorithm>& p = launcher.params;
  p.operands = portable::Operands(arguments);
  for (; p.pass < std::ssize(p.algorithm.threads); ++p.pass) {
    launcher.blocks = blocks_for(p.algorithm.threads[p.pass], threads);
    if (p.algorithm.threads[p.pass] > 0) launcher.launch(p, arguments.dependent, stream);
  }
}

}  // namespace

void add_portable_kernels(KernelDefs& defs) {
  portable::for_each_algorithm(
      [&]<class Algorithm>(std::type_identity<Algorithm>, std::string_view name, KernelDef def) {
        def.name = "cuda." + std::string(name);
        def.prepare = prepare<Algorithm>;
        def.launch = launch<Algorithm>;
        def.dependent_launch = true;
        defs.push_back(std::move(def));
      });
}

}  // namespace runner::cuda
