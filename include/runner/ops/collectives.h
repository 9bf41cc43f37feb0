#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Ops over the ranks of `Options::communicator`. Each takes one input, of the same type and shape
// on every rank, and gives a new tensor.
namespace runner::ops {

struct AllReduce {
  static constexpr std::string_view name = "all_reduce";
  std::string op = "sum";  ///< "sum", "max" or "min".
  void fields(auto&& field) { field("op", op); }
};

/// Every rank's input, one after another along the first axis.
struct AllGather {
  static constexpr std::string_view name = "all_gather";
  std::int64_t ranks = 1;  ///< The communicator's size, on which the result's shape depends.
  void fields(auto&& field) { field("ranks", ranks); }
};

/// This rank's part, along the first axis, of what AllReduce gives.
struct ReduceScatter {
  static constexpr std::string_view name = "reduce_scatter";
  std::int64_t ranks = 1;
  std::string op = "sum";
  void fields(auto&& field) {
    field("ranks", ranks);
    field("op", op);
  }
};

/// The input of the rank `src`.
struct Broadcast {
  static constexpr std::string_view name = "broadcast";
  std::int64_t src = 0;
  void fields(auto&& field) { field("src", src); }
};

}  // namespace runner::ops
