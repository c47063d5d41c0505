#include "gzip.hpp"

#include <algorithm>

namespace reel::detail::core {

Unpacker::Unpacker(const Source& source) : source_(source), input_(1 << 18) {
  constexpr int kGzipOnly = MAX_WBITS + 16;
  packed_ = source.size() >= 2 && source.read_text(0, 2, "the signature") == "\x1F\x8B";
  if (inflateInit2(&stream_, kGzipOnly) != Z_OK) source.fail("out of memory");
}

int64_t Unpacker::capacity() const {
  constexpr int64_t kBestCompression = 1032;  // The most that deflate can reach.
  return source_.size() * (packed_ ? kBestCompression : 1);
}

int64_t Unpacker::read(void* out, int64_t count) {
  const auto take = [&](void* to, int64_t most) {
    const int64_t got = std::min(most, source_.size() - offset_);
    if (got > 0) source_.read(std::exchange(offset_, offset_ + got), got, to);
    return got;
  };
  if (!packed_) return take(out, count);
  int64_t done = 0;
  while (done < count) {
    if (stream_.avail_in == 0) {
      stream_.next_in = input_.data();
      stream_.avail_in = static_cast<uInt>(take(input_.data(), std::ssize(input_)));
    }
    // Another member may follow the last one, or padding.
    if (!within_member_ && (stream_.avail_in == 0 || *stream_.next_in != 0x1F)) break;
    stream_.next_out = static_cast<Bytef*>(out) + done;
    stream_.avail_out = static_cast<uInt>(std::min<int64_t>(count - done, 1 << 30));
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status == Z_MEM_ERROR) source_.fail("out of memory");
    if (status != Z_OK && status != Z_STREAM_END) {
      source_.fail("it is damaged or cut short: {}", stream_.msg ? stream_.msg : "it ends too soon");
    }
    done = stream_.next_out - static_cast<Bytef*>(out);
    within_member_ = status == Z_OK;
    if (!within_member_) inflateReset(&stream_);
  }
  return done;
}

}  // namespace reel::detail::core
