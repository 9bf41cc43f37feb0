#pragma once

#include <utility>
#include <vector>

#include "src/mem_solver/problem.h"

namespace runner::mem {

/// The offsets taken so far, by time. Sections are the leaves of a wide tree whose nodes hold
/// merged ranges, so neither a long life nor thousands of stacked neighbours make a query slow.
class Occupancy {
 public:
  explicit Occupancy(const Problem& problem);

  void clear();

  /// Puts the item at the lowest offset that is free throughout its life, and returns that.
  Units place(const Item& item);

  /// The work done since the last call.
  Work take_work() { return std::exchange(work_, 0); }

 private:
  struct Range {
    Units begin;
    Units end;
  };

  /// Sorted ranges that do not touch, as a slice of `pool_`.
  struct Set {
    std::size_t start = 0;
    Index count = 0;
    Index room = 0;
  };

  /// A node of `level` spans 16^level sections. A leaf's two sets are one.
  Set& covering(int level, Section node);  ///< Taken throughout the node.
  Set& touching(int level, Section node);  ///< Taken by items stored at or under the node.

  void gather(const Item& item);
  Units lowest_gap(Units size);
  void add(Set& set, Range range);

  std::vector<std::size_t> level_start_;
  std::vector<Set> sets_;
  std::vector<Range> pool_;
  std::size_t pool_used_ = 0;
  std::vector<Set*> reads_;
  std::vector<Set*> writes_;
  Work work_ = 0;
};

}  // namespace runner::mem
