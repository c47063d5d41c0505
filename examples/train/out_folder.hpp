#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <utility>

/// Where a run writes. It never replaces another run's files.
class OutFolder {
 public:
  using Path = std::filesystem::path;

  explicit OutFolder(Path path) : path_(std::move(path)) {}
  OutFolder(const OutFolder&) = delete;
  OutFolder& operator=(const OutFolder&) = delete;
  ~OutFolder() {
    if (lock_ >= 0) close(lock_);
  }

  Path checkpoint() const { return path_ / "checkpoint.safetensors"; }
  Path loss_chart() const { return path_ / "loss.svg"; }
  Path confusion_chart() const { return path_ / "confusion.svg"; }

  /// Makes the folder, and keeps other runs out of it.
  void claim() {
    if (std::error_code error; !std::filesystem::create_directories(path_, error) && error) {
      throw std::runtime_error("cannot make the folder '" + path_.string() + "': " + error.message());
    }
    lock_ = open(path_.c_str(), O_RDONLY);
    if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      throw std::runtime_error("another run is writing to '" + path_.string() + "'. Give this one its own --out.");
    }
  }

  /// Moves an earlier run's files into the first free one of run-1, run-2 and so on. Empty if there were none.
  Path set_aside() const {
    namespace fs = std::filesystem;
    Path kept;
    for (const Path& file : {checkpoint(), loss_chart(), confusion_chart()}) {
      if (!fs::exists(file)) continue;
      for (int number = 1; kept.empty(); ++number) {
        const Path candidate = path_ / ("run-" + std::to_string(number));
        if (!fs::exists(candidate) && fs::create_directory(candidate)) kept = candidate;
      }
      fs::rename(file, kept / file.filename());
    }
    return kept;
  }

 private:
  Path path_;
  int lock_ = -1;
};
