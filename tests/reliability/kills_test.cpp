#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "runner/fixtures.h"
#include "src/cache/disk_store.h"

// Kills a process while it writes, and looks at what is left.
namespace runner::test {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t bytes = 4 << 20;

/// `write` and `read` take and give `bytes` equal letters.
void kill_writers(const std::function<void(const std::string&)>& write,
                  const std::function<std::string()>& read) {
  const std::array versions{std::string(bytes, 'a'), std::string(bytes, 'b')};
  write(versions[0]);
  for (int trial = 0; trial < 20; ++trial) {
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    // The child says when it has written once, so that the kill always finds it at work.
    if (child == 0) {
      for (std::size_t turn = 1;; ++turn) {
        write(versions.at(turn % 2));
        if (turn == 1) close(ends[1]);
      }
    }
    close(ends[1]);
    char nothing = 0;
    EXPECT_EQ(::read(ends[0], &nothing, 1), 0);
    close(ends[0]);
    std::this_thread::sleep_for(std::chrono::microseconds(700 * trial));
    kill(child, SIGKILL);
    int status = 0;
    waitpid(child, &status, 0);
    ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    const std::string left = read();
    ASSERT_TRUE(left == versions[0] || left == versions[1]) << "trial " << trial;
  }
}

TEST(Kills, LeaveTheOldOutputOrTheNewOne) {
  const TempDir folder;
  const fs::path file = folder / "out.safetensors";
  kill_writers(
      [&](const std::string& letters) {
        const auto data = std::as_bytes(std::span(letters));
        save_safetensors(file, {{"y", Tensor::from_bytes(DType::u8, {std::ssize(data)}, data)}});
      },
      [&] { return bits_of(SafetensorsFile(file).at("y")); });
}

TEST(Kills, LeaveTheOldCacheEntryOrTheNewOne) {
  const TempDir folder;
  Tally tally;
  DiskStore store(folder.path(), tally, [](std::string_view warning) { ADD_FAILURE() << warning; });
  kill_writers([&](const std::string& letters) { store.write("key", letters); },
               [&] { return store.read("key").value_or(""); });
}

}  // namespace
}  // namespace runner::test
