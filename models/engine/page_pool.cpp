#include "models/engine/page_pool.h"

#include <numeric>

namespace runner::engine {

PagePool::PagePool(std::int64_t pages) : pages_(pages), blank_(pages) {
  std::iota(blank_.rbegin(), blank_.rend(), 0);
}

void PagePool::unpublish(Page page) {
  Entry& entry = pages_[page];
  if (!entry.published) return;
  index_.erase(*entry.published);
  entry.published.reset();
  if (entry.holders > 0) return;
  idle_.erase(entry.idle);
  blank_.push_back(page);
}

Page PagePool::take() {
  if (blank_.empty()) unpublish(idle_.front());
  const Page page = blank_.back();
  blank_.pop_back();
  pages_[page].holders = 1;
  return page;
}

std::optional<Page> PagePool::share(Prefix& prefix, std::span<const std::int64_t> tokens) {
  const auto found = index_.find({prefix, {tokens.begin(), tokens.end()}});
  if (found == index_.end()) return std::nullopt;
  Entry& entry = pages_[found->second.page];
  if (entry.holders++ == 0) idle_.erase(entry.idle);
  prefix = found->second.prefix;
  return found->second.page;
}

void PagePool::publish(Page page, Prefix& prefix, std::span<const std::int64_t> tokens) {
  const auto [found, is_new] =
      index_.try_emplace({prefix, {tokens.begin(), tokens.end()}}, Published{page, next_prefix_++});
  if (is_new) pages_[page].published = found;
  prefix = found->second.prefix;
}

void PagePool::release(std::vector<Page>& pages) {
  for (; !pages.empty(); pages.pop_back()) {
    Entry& entry = pages_[pages.back()];
    if (--entry.holders > 0) continue;
    if (entry.published) {
      entry.idle = idle_.insert(idle_.end(), pages.back());
    } else {
      blank_.push_back(pages.back());
    }
  }
}

void PagePool::forget_prefixes() {
  while (!index_.empty()) unpublish(index_.begin()->second.page);
}

}  // namespace runner::engine
