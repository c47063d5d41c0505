#pragma once

#include <zlib.h>

#include <vector>

#include "file.hpp"

namespace reel::detail::core {

/// Reads a file from start to end, and unpacks it if it is gzipped. zlib's own gzread takes a file that is cut within
/// its checksum for whole.
class Unpacker {
 public:
  explicit Unpacker(const Source& source);
  Unpacker(const Unpacker&) = delete;
  Unpacker& operator=(const Unpacker&) = delete;
  ~Unpacker() { inflateEnd(&stream_); }

  /// The most bytes that the file can hold.
  int64_t capacity() const;
  /// Returns fewer than `count` only at the end, once the checksum has been found right.
  int64_t read(void* out, int64_t count);

 private:
  const Source& source_;
  int64_t offset_ = 0;
  bool packed_ = false, within_member_ = true;
  std::vector<Bytef> input_;
  z_stream stream_{};
};

}  // namespace reel::detail::core
