#include "tools/contexts.h"

#include <cctype>
#include <cstdlib>

#include "src/base/format.h"

namespace runner::tools {
namespace {

Context with_plugins(Context context, const Flags& flags) {
  for (const std::string& plugin : flags.plugins) context.load_plugin(plugin);
  return context;
}

}  // namespace

Context make_context(const Flags& flags) {
  // The environment overrides a context's options, but a flag should override the environment.
  if (!flags.cache_dir.empty()) setenv("OPSRUNNER_CACHE_DIR", flags.cache_dir.c_str(), 1);
  Options options{.device = Device::parse(flags.device)};
  if (flags.tensor_parallel) {
    if (flags.device.find(':') != std::string::npos) {
      fail(Code::argument,
           "with --tensor-parallel each rank takes its own GPU, so --device is cpu or cuda; choose "
           "GPUs with CUDA_VISIBLE_DEVICES");
    }
    const Communicator::Seconds timeout(
        flags.timeout.value_or(Communicator::default_timeout.count()));
    options.communicator = Communicator::from_mpi(options.device.backend, timeout);
    options.device = options.communicator->device();
  }
  return with_plugins(Context(options), flags);
}

Context make_plain_context(Device device, bool tf32) {
  unsetenv("OPSRUNNER_CONFIG");
  for (SettingInfo setting : list_settings()) {
    for (char& letter : setting.name) letter = static_cast<char>(std::toupper(letter));
    unsetenv(("OPSRUNNER_" + setting.name).c_str());
  }
  return Context(
      {.device = device, .fuse = false, .tf32 = tf32, .mem_solver = mem::Strategy::greedy});
}

Context make_reference_context(const Flags& flags) {
  return with_plugins(make_plain_context(Device::cpu(), false), flags);
}

}  // namespace runner::tools
