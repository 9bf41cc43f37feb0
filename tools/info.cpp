#include <iostream>

#include "measure/tables.h"
#include "runner/device.h"
#include "src/base/format.h"
#include "tools/commands.h"
#include "tools/json_reports.h"

namespace runner::tools {
namespace {

/// This command is where users look for the reason why there is none.
std::string default_device() {
  try {
    return to_string(Device::best());
  } catch (const Error& error) {
    return error.what();
  }
}

std::string text_info(const BuildInfo& build) {
  std::string backends =
      build.cuda_version.empty()
          ? "CPU only"
          : text("CUDA {} for {}, {} cuDNN, {} NCCL", build.cuda_version, build.cuda_architectures,
                 build.cudnn ? "with" : "without", build.nccl ? "with" : "without");
  backends += build.mpi ? ", with MPI" : ", without MPI";
  std::vector<std::vector<std::string>> rows{{"opsrunner", build.version},
                                             {"compiler", build.compiler},
                                             {"build", backends},
                                             {"default device", default_device()}};
  const std::vector<GpuInfo> gpus = list_gpus();
  if (gpus.empty()) rows.push_back({"GPUs", "none"});
  for (const GpuInfo& gpu : gpus) {
    rows.push_back({to_string(Device::cuda(gpu.index)),
                    text("{}: sm_{}, {} multiprocessors, {} of memory, {} of L2", gpu.name,
                         gpu.compute_capability, gpu.multiprocessors,
                         format_bytes(gpu.memory_bytes), format_bytes(gpu.l2_bytes))});
  }
  for (const LibraryInfo& library : list_libraries()) {
    rows.push_back({library.name, library.available
                                      ? text("{} from {}", library.version, library.path)
                                      : text("not available: {}", library.problem)});
  }
  return format_table(rows, "ll");
}

}  // namespace

int info_command(const Flags& flags) {
  std::cout << (flags.json ? info_json(build_info(), default_device()) : text_info(build_info()));
  return succeeded;
}

}  // namespace runner::tools
