#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace runner::engine {

using Page = std::int32_t;
/// Stands for all the tokens up to the end of a page. No two prefixes ever get the same number.
using Prefix = std::uint64_t;

/// Counts who holds each page. A full page can be found by its tokens and all those before it, even
/// after its last holder has gone. Such pages are the last to be handed out again, oldest first.
class PagePool {
 public:
  /// The prefixes below this are empty. Sequences that start from different ones share no page.
  static constexpr Prefix roots = 2;

  explicit PagePool(std::int64_t pages);

  [[nodiscard]] std::int64_t size() const { return std::ssize(pages_); }
  [[nodiscard]] std::int64_t available() const { return std::ssize(blank_) + cached(); }
  [[nodiscard]] std::int64_t cached() const { return std::ssize(idle_); }

  /// One must be available.
  Page take();
  /// Takes a share of the page that has these tokens after `prefix`, and advances that.
  std::optional<Page> share(Prefix& prefix, std::span<const std::int64_t> tokens);
  /// Lets others find the page, unless they can find an equal one, and advances `prefix`.
  void publish(Page page, Prefix& prefix, std::span<const std::int64_t> tokens);
  /// Empties the list. Its last page is the first to be handed out again.
  void release(std::vector<Page>& pages);
  /// After a step has failed, when no page's contents can be trusted.
  void forget_prefixes();

 private:
  struct Published {
    Page page = 0;
    Prefix prefix = 0;
  };
  using Index = std::map<std::pair<Prefix, std::vector<std::int64_t>>, Published>;
  struct Entry {
    std::int64_t holders = 0;
    std::optional<Index::iterator> published{};
    std::list<Page>::iterator idle{};  ///< Valid if it is published and has no holder.
  };

  void unpublish(Page page);

  std::vector<Entry> pages_;
  std::vector<Page> blank_;
  std::list<Page> idle_;
  Index index_;
  Prefix next_prefix_ = roots;
};

}  // namespace runner::engine
