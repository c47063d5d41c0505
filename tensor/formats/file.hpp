#pragma once

// Where the file formats get their bytes, and put them.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "../fail.hpp"

namespace reel::detail::core {

/// An open file, which it closes.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();
  /// Negative if opening failed.
  int number() const { return number_; }
  /// Gives the file up without closing it.
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

/// A regular file, or bytes in memory. Its size is known, so a reader can check a header before it allocates.
class Source {
 public:
  Source(const char* op, const std::string& path);
  Source(const char* op, std::span<const std::byte> bytes);

  int64_t size() const { return size_; }
  /// Throws unless there are `count` bytes from `offset`, for `what`.
  void require(int64_t offset, uint64_t count, std::string_view what) const;
  void read(int64_t offset, int64_t count, void* out) const;
  std::string read_text(int64_t offset, uint64_t count, std::string_view what) const;

  /// Throws an Error that names the op and the file.
  template <class... Args>
  [[noreturn]] void fail(Format<Args...> format, const Args&... args) const {
    throw Error(label_ + ": " + text<Args...>(format, args...));
  }
  /// Such as "load_npy: 'x.npy'".
  const std::string& label() const { return label_; }

 private:
  std::string label_;
  Descriptor file_;
  const std::byte* memory_ = nullptr;
  int64_t size_ = 0;
};

/// Writes a new file beside `path`, which takes its place only when it is whole and on the disk. The new file
/// has the first free one of a few fixed names, and is locked. So later saves can tell and remove what killed ones
/// left.
class Replacement {
 public:
  Replacement(const char* op, const std::string& path);
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement();

  void write(const void* data, std::size_t count) const;
  void commit();

 private:
  int create();
  int create_locked(unsigned mode);
  [[noreturn]] void fail(const char* cause) const;

  const char* op_;
  std::string path_, target_, temporary_;
  Descriptor file_;
};

/// Text from a file, in quotes, cut short and without control characters, for a message.
std::string excerpt(std::string_view text);

}  // namespace reel::detail::core
