#include "file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

namespace reel::detail::core {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLargestTransfer = 1 << 30;  // macOS refuses more than 2 GiB in one call.
constexpr int kMostLinks = 40;

/// Where writing to `path` would write, even if nothing is there yet.
fs::path follow_links(fs::path path) {
  std::error_code error;
  for (int i = 0; i < kMostLinks && fs::is_symlink(path, error); ++i) {
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return path;
}

bool is_at(const Descriptor& file, const std::string& path) {
  struct stat opened{}, named{};
  return fstat(file.number(), &opened) == 0 && lstat(path.c_str(), &named) == 0 && opened.st_dev == named.st_dev &&
         opened.st_ino == named.st_ino;
}

/// Removes a temporary file unless a save still holds its lock, and says whether there was one.
bool remove_if_abandoned(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  if (file.number() < 0) return false;
  if (flock(file.number(), LOCK_EX | LOCK_NB) == 0 && is_at(file, path)) unlink(path.c_str());
  return true;
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

// Without O_NONBLOCK, opening a pipe would wait for a writer.
Source::Source(const char* op, const std::string& path)
    : label_(text("{}: '{}'", op, path)), file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (file_.number() < 0 || fstat(file_.number(), &status) != 0) fail("cannot open it: {}", std::strerror(errno));
  if (!S_ISREG(status.st_mode)) fail("it is {}, not a file", S_ISDIR(status.st_mode) ? "a folder" : "a pipe or device");
  size_ = status.st_size;
}

Source::Source(const char* op, std::span<const std::byte> bytes)
    : label_(op), memory_(bytes.data()), size_(std::ssize(bytes)) {}

void Source::require(int64_t offset, uint64_t count, std::string_view what) const {
  if (offset > size_ || count > static_cast<uint64_t>(size_ - offset)) {
    fail("it is cut short: {} needs {} bytes from byte {}, but it ends at byte {}", what, count, offset, size_);
  }
}

void Source::read(int64_t offset, int64_t count, void* out) const {
  require(offset, count, "a read");
  if (memory_ && count > 0) {
    std::memcpy(out, memory_ + offset, count);
    return;
  }
  for (int64_t done = 0; done < count;) {
    const ssize_t got =
        pread(file_.number(), static_cast<char*>(out) + done, std::min(count - done, kLargestTransfer), offset + done);
    if (got == 0) fail("it became shorter while it was read");
    if (got < 0 && errno != EINTR) fail("cannot read it: {}", std::strerror(errno));
    done += std::max<ssize_t>(got, 0);
  }
}

std::string Source::read_text(int64_t offset, uint64_t count, std::string_view what) const {
  require(offset, count, what);
  std::string bytes(count, '\0');
  read(offset, std::ssize(bytes), bytes.data());
  return bytes;
}

Replacement::Replacement(const char* op, const std::string& path)
    : op_(op), path_(path), target_(follow_links(path)), file_(create()) {}

int Replacement::create() {
  struct stat old{};
  const bool replaces = stat(path_.c_str(), &old) == 0;
  if (!replaces && errno != ENOENT) fail(std::strerror(errno));
  if (replaces && !S_ISREG(old.st_mode)) fail("it is a folder, pipe or device");
  if (replaces && access(path_.c_str(), W_OK) != 0) fail(std::strerror(errno));
  const int number = create_locked(replaces ? 0600 : 0666);
  if (!replaces) return number;
  // Only root can give a file away, and others only to a group of theirs. Else the group's rights must not pass to
  // ours.
  const bool keeps_group = fchown(number, old.st_uid, old.st_gid) == 0 || fchown(number, -1, old.st_gid) == 0;
  fchmod(number, keeps_group ? old.st_mode & 0777 : (old.st_mode & 0707) | (old.st_mode & 0007) << 3);
  return number;
}

int Replacement::create_locked(unsigned mode) {
  const auto name = [&](int slot) { return fs::path(target_).replace_filename(text(".reel-{}.tmp", slot)).string(); };
  int slot = 0;
  while (remove_if_abandoned(name(slot))) ++slot;
  for (slot = 0;; ++slot) {
    temporary_ = name(slot);
    Descriptor file(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (file.number() < 0 && errno != EEXIST) fail(std::strerror(errno));
    if (file.number() < 0) continue;
    // Another save may have taken it for abandoned before it was locked. A file system may also have no locks.
    const bool lost = flock(file.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (!lost && is_at(file, temporary_)) return file.release();
  }
}

Replacement::~Replacement() {
  if (is_at(file_, temporary_)) unlink(temporary_.c_str());
}

void Replacement::write(const void* data, std::size_t count) const {
  for (std::size_t done = 0; done < count;) {
    const ssize_t put = ::write(file_.number(), static_cast<const char*>(data) + done,
                                std::min<std::size_t>(count - done, kLargestTransfer));
    if (put < 0 && errno != EINTR) fail(std::strerror(errno));
    done += std::max<ssize_t>(put, 0);
  }
}

void Replacement::commit() {
  if (fsync(file_.number()) != 0) fail(std::strerror(errno));
  if (!is_at(file_, temporary_)) fail("something has removed its temporary file");
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail(std::strerror(errno));
  // The new name lasts through a power cut once its folder is on the disk. EINVAL says that a file system cannot do
  // that.
  const Descriptor folder(open(fs::path(target_).replace_filename(".").c_str(), O_RDONLY | O_CLOEXEC));
  if (folder.number() < 0 ? errno != EACCES : fsync(folder.number()) != 0 && errno != EINVAL) {
    core::fail("{}: '{}' is written, but its folder did not reach the disk: {}", op_, path_, std::strerror(errno));
  }
}

void Replacement::fail(const char* cause) const { core::fail("{}: cannot write '{}': {}", op_, path_, cause); }

std::string excerpt(std::string_view text) {
  std::size_t length = std::min<std::size_t>(text.size(), 100);
  while (length > 0 && length < text.size() && (text[length] & 0xC0) == 0x80) --length;  // Whole UTF-8 characters.
  std::string shown(text.substr(0, length));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  return "'" + shown + (length < text.size() ? "...'" : "'");
}

}  // namespace reel::detail::core
