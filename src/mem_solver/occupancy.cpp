#include "src/mem_solver/occupancy.h"

#include <algorithm>

namespace runner::mem {
namespace {

constexpr int fanout_bits = 4;
constexpr Section fanout = 1 << fanout_bits;

/// Like std::partition_point, but scans the few elements that are usual here.
template <class T, class Predicate>
T* skip_while(T* from, T* to, Predicate predicate) {
  if (to - from > 8) return std::partition_point(from, to, predicate);
  while (from != to && predicate(*from)) ++from;
  return from;
}

}  // namespace

Occupancy::Occupancy(const Problem& problem) {
  Work area = 0;
  Section longest = 0;
  for (const Item& item : problem.items) {
    area += item.span();
    longest = std::max(longest, item.span());
  }
  // Every item pays for every level, so inner nodes are worth having only if lives are long.
  const bool flat = area <= Work{fanout} * problem.count();
  level_start_ = {0};
  std::size_t total = problem.sections();
  for (int bits = fanout_bits; !flat && (longest >> bits) > 1; bits += fanout_bits) {
    level_start_.push_back(total);
    total += 2 * (static_cast<std::size_t>(problem.sections() >> bits) + 1);
  }
  sets_.resize(total);
  pool_.resize(3 * total);
}

void Occupancy::clear() {
  for (Set& set : sets_) set.count = 0;
}

Occupancy::Set& Occupancy::covering(int level, Section node) {
  return level == 0 ? sets_[node] : sets_[level_start_[level] + 2 * node];
}

Occupancy::Set& Occupancy::touching(int level, Section node) {
  return level == 0 ? sets_[node] : sets_[level_start_[level] + 2 * node + 1];
}

Units Occupancy::place(const Item& item) {
  gather(item);
  const Units offset = lowest_gap(item.size);
  for (Set* set : writes_) add(*set, {offset, offset + item.size});
  work_ += 16 + 4 * std::ssize(writes_);
  return offset;
}

/// Lists the sets that hold the item's neighbours, and those that must come to hold the item.
void Occupancy::gather(const Item& item) {
  reads_.clear();
  writes_.clear();
  const auto read = [&](Set& set) {
    if (set.count > 0) reads_.push_back(&set);
  };
  const auto inside = [&](int level, Section node) {
    read(touching(level, node));
    writes_.push_back(&touching(level, node));
    if (level > 0) writes_.push_back(&covering(level, node));
  };
  const auto above = [&](int level, Section node) {
    read(covering(level, node));
    writes_.push_back(&touching(level, node));
  };
  const int top = static_cast<int>(level_start_.size()) - 1;
  Section from = item.first;
  Section to = item.end;
  for (int level = 0; level < top; ++level) {
    while (from < to && from % fanout != 0) inside(level, from++);
    while (from < to && to % fanout != 0) inside(level, --to);
    from >>= fanout_bits;
    to >>= fanout_bits;
    const int bits = (level + 1) * fanout_bits;
    const Section left = item.first >> bits;
    const Section right = (item.end - 1) >> bits;
    above(level + 1, left);
    if (right != left) above(level + 1, right);
  }
  while (from < to) inside(top, from++);
}

Units Occupancy::lowest_gap(Units size) {
  Units offset = 0;
  // Goes round the sets until all of them in a row have room at one offset.
  for (std::size_t i = 0, agreed = 0; agreed < reads_.size(); ++agreed) {
    const Range* range = pool_.data() + reads_[i]->start;
    const Range* const end = range + reads_[i]->count;
    range = skip_while(range, end, [&](const Range& r) { return r.end <= offset; });
    for (; range != end && range->begin < offset + size; ++range, ++work_) {
      offset = range->end;
      agreed = 0;
    }
    work_ += 4;
    if (++i == reads_.size()) i = 0;
  }
  return offset;
}

void Occupancy::add(Set& set, Range range) {
  if (set.count == set.room) {
    set.room = std::max(3, 2 * set.room);
    if (pool_used_ + set.room > pool_.size()) pool_.resize(2 * (pool_used_ + set.room));
    std::copy_n(pool_.data() + set.start, set.count, pool_.data() + pool_used_);
    set.start = pool_used_;
    pool_used_ += set.room;
  }
  Range* const begin = pool_.data() + set.start;
  Range* const end = begin + set.count;
  Range* const from = skip_while(begin, end, [&](const Range& r) { return r.end < range.begin; });
  Range* to = from;
  for (; to != end && to->begin <= range.end; ++to) {
    range = {std::min(range.begin, to->begin), std::max(range.end, to->end)};
  }
  if (to == from) {
    std::copy_backward(from, end, end + 1);
  } else if (to != from + 1) {
    std::copy(to, end, from + 1);
  }
  work_ += (end - from) / 8;
  *from = range;
  set.count += 1 - static_cast<Index>(to - from);
}

}  // namespace runner::mem
