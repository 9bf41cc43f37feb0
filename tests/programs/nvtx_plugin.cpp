// Stands in for a profiler: NVTX loads it, and it prints the ranges.
#if RUNNER_WITH_CUDA
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdio>

#include "runner/export.h"

namespace {

int push(const char* label) { return std::fprintf(stderr, "push %s\n", label); }
int pop() { return std::fputs("pop\n", stderr); }

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the name that NVTX looks for.
extern "C" RUNNER_API int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
  *table[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(&push);
  *table[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(&pop);
  return 1;
}
#endif
