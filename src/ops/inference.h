#pragma once

#include <string>
#include <utility>

#include "runner/op_def.h"
#include "src/base/format.h"

namespace runner {

/// Runs `body`, putting `place()` before the message of whatever it throws. Users' ops and kernels
/// may throw anything, which leaves as an Error.
template <class Place, class Body>
decltype(auto) at_place(const Place& place, Body&& body) {
  try {
    return std::forward<Body>(body)();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", place(), error.what());
  } catch (const std::bad_alloc&) {
    fail(Code::memory, "{}: out of host memory", place());
  } catch (const std::exception& error) {
    fail(Code::argument, "{}: {}", place(), error.what());
  }
}

/// Checks the operands against the op's roles, runs its shape rule and checks what that gives.
std::vector<ValueType> infer_types(const OpDef& def, const Op& op,
                                   std::span<const Inference::Operand> operands);

/// Whether the two differ whatever values their names take.
inline bool surely_differ(const Dim& a, const Dim& b) {
  if (a == b) return false;
  return (a.is_static() && b.is_static()) || (a - b).is_static();
}

}  // namespace runner
