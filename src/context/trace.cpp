#include "src/context/trace.h"

#include <unistd.h>

#include <map>
#include <nlohmann/json.hpp>

namespace runner {
namespace {

constexpr std::string_view ending = "\n]\n";

}  // namespace

std::shared_ptr<Trace> Trace::open(const std::string& path) {
  // Never destroyed, so that a later context adds to the file rather than starts it again.
  using Traces = std::map<std::string, std::shared_ptr<Trace>>;
  static constinit Mutex mutex;
  static constinit Lazy<Traces> traces;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Trace>& trace = traces.get([] { return Traces(); })[path];
  if (trace == nullptr) trace = std::make_shared<Trace>(path);
  return trace;
}

Trace::Trace(const std::string& path) : file_(path, std::ios::binary) {
  if (!(file_ << '[' << ending << std::flush))
    fail(Code::io, "the trace {} cannot be written", path);
}

void Trace::append(Json event) {
  pending_ += std::exchange(first_, false) ? "\n" : ",\n";
  pending_ += compact(std::move(event));
}

void Trace::add(const std::string& track, std::string_view name, Clock::time_point start,
                Duration duration, std::initializer_list<Detail> details) {
  Json args = Json::object();
  for (const auto& [key, value] : details) {
    args[std::string(key)] = std::visit([](auto held) { return Json(held); }, value);
  }
  // Above any thread's id.
  const std::int64_t id =
      track.empty()
          ? gettid()
          : (1 << 23) + static_cast<std::int64_t>(std::hash<std::string>()(track) % (1U << 30U));
  if (!mutex_.lock_unless_abandoned()) return;
  const std::scoped_lock lock(std::adopt_lock, mutex_);
  if (!track.empty() && tracks_.insert(track).second) {
    append({{"ph", "M"},
            {"name", "thread_name"},
            {"pid", getpid()},
            {"tid", id},
            {"args", {{"name", track}}}});
  }
  append({{"ph", "X"},
          {"name", name},
          {"pid", getpid()},
          {"tid", id},
          {"ts", Duration(start.time_since_epoch()).count()},
          {"dur", duration.count()},
          {"args", std::move(args)}});
}

void Trace::flush() {
  if (!mutex_.lock_unless_abandoned()) return;
  const std::scoped_lock lock(std::adopt_lock, mutex_);
  file_.seekp(-std::ssize(ending), std::ios::end);
  file_ << std::exchange(pending_, "") << ending << std::flush;
}

}  // namespace runner
