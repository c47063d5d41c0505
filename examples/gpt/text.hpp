#pragma once

// From files of UTF-8 to tokens, and back. A token is one Unicode code point.

#include <iconv.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

namespace gpt {

inline constexpr const char* kUtf32 = std::endian::native == std::endian::little ? "UTF-32LE" : "UTF-32BE";

/// Converts `from`, up to its first invalid sequence. Returns whether there was none.
template <class From, class To>
bool convert(From from, const char* from_encoding, To& to, const char* to_encoding) {
  to.resize(from.size() * sizeof(from[0]));  // No character takes more units than it had bytes.
  char *in = reinterpret_cast<char*>(from.data()), *out = reinterpret_cast<char*>(to.data());
  std::size_t unread = from.size() * sizeof(from[0]), room = to.size() * sizeof(to[0]);
  const std::unique_ptr<void, int (*)(iconv_t)> converter(iconv_open(to_encoding, from_encoding), iconv_close);
  iconv(converter.get(), &in, &unread, &out, &room);
  to.resize(to.size() - room / sizeof(to[0]));
  return unread == 0;
}

inline std::string to_utf8(const std::u32string& text) {
  std::string bytes;
  convert(text, kUtf32, bytes, "UTF-8");
  return bytes;
}

/// Without a byte order mark, and with "\n" for each kind of line end. Errors name the `source`.
inline std::u32string from_utf8(std::string bytes, const std::string& source) {
  std::u32string raw, text;
  const bool valid = convert(std::move(bytes), "UTF-8", raw, kUtf32);
  for (std::size_t i = raw.starts_with(U'\uFEFF') ? 1 : 0; i < raw.size() && raw[i] != 0; ++i) {
    if (raw[i] != U'\r' || raw[i + 1] != U'\n') text += raw[i] == U'\r' ? U'\n' : raw[i];
  }
  if (!valid || raw.find(U'\0') != std::u32string::npos) {
    throw std::runtime_error(source + ", line " + std::to_string(1 + std::ranges::count(text, U'\n')) +
                             ": this is not UTF-8 text. Save it as UTF-8.");
  }
  return text;
}

/// The files' text, one after the other. They may be pipes.
inline std::u32string read_text(const std::vector<std::string>& paths) {
  constexpr std::size_t kMostBytes = 128 << 20;
  std::u32string text;
  std::size_t total = 0;
  for (const std::string& path : paths) {
    // libc++ would read one as an empty file.
    if (std::filesystem::is_directory(path)) throw std::runtime_error(path + ": this is a directory, not a text file");
    std::ifstream file(path, std::ios::binary);
    std::string bytes, block(1 << 16, '\0');
    while (file.read(block.data(), std::ssize(block)).gcount() > 0) {
      bytes.append(block, 0, file.gcount());
      if (total + bytes.size() > kMostBytes) throw std::runtime_error(path + ": the text is over the limit of 128 MiB");
    }
    if (!file.eof()) throw std::runtime_error(path + ": " + std::strerror(errno));
    total += bytes.size();
    text += from_utf8(std::move(bytes), path);
  }
  return text;
}

/// Numbers the characters that a text has.
class Alphabet {
 public:
  explicit Alphabet(const std::u32string& text) {
    const std::set<char32_t> distinct(text.begin(), text.end());
    characters_.assign(distinct.begin(), distinct.end());
  }

  int64_t size() const { return std::ssize(characters_); }

  std::vector<int32_t> encode(const std::u32string& text) const {
    std::vector<int32_t> tokens;
    tokens.reserve(text.size());
    for (const char32_t character : text) {
      const auto found = std::ranges::lower_bound(characters_, character);
      if (found == characters_.end() || *found != character) {
        throw std::runtime_error("the text has no '" + to_utf8({character}) + "', so the prompt cannot use it");
      }
      tokens.push_back(static_cast<int32_t>(found - characters_.begin()));
    }
    return tokens;
  }

  std::string decode(const std::vector<int32_t>& tokens) const {
    std::u32string text;
    for (const int32_t token : tokens) text += characters_[token];
    return to_utf8(text);
  }

 private:
  std::u32string characters_;
};

}  // namespace gpt
