// A program that meets a bad label on a GPU, and never reads a value, hears of it as it ends.

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <reel/reel.hpp>

namespace {

using namespace reel;

/// What a process writes to stderr if it computes a loss with this label, and then exits.
std::string words_at_exit(int label) {
  int ends[2];
  if (pipe(ends) != 0) std::abort();
  if (fork() == 0) {
    dup2(ends[1], STDERR_FILENO);
    nn::cross_entropy(ones({1, 2}, {.device = Device::cuda()}), tensor({label}).to(Device::cuda()));
    std::exit(0);
  }
  close(ends[1]);
  std::string words;
  for (char c = 0; read(ends[0], &c, 1) == 1;) words += c;
  close(ends[0]);
  int status = 0;
  wait(&status);
  return status == 0 ? words : "died: " + words;
}

}  // namespace

int main() {
  const std::string good = words_at_exit(1), bad = words_at_exit(100);
  std::cout << "with a good label: " << good << "\nwith a bad one: " << bad;
  return good.empty() && bad.starts_with("reel: cuda:0") && bad.find("index 100") != std::string::npos ? 0 : 1;
}
