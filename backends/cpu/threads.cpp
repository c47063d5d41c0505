// A small pool of threads. The caller of a parallel loop offers one part to each worker, and then does every part that
// no worker has begun. So it never waits for a thread that is asleep, busy for another caller or without a core.

#include "threads.hpp"

#include <pthread.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "workspace.hpp"

namespace reel::detail::cpu {
namespace {

using namespace std::chrono_literals;

/// Waits actively until `done()`, or for `patience`. After a moment it lets other threads of this core go first.
template <class Done>
bool spin_until(Done done, std::chrono::steady_clock::duration patience) {
  for (std::chrono::steady_clock::time_point start{};;) {
    for (int i = 0; i < 64; ++i) {
      if (done()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#endif
    }
    const auto now = std::chrono::steady_clock::now();
    if (start == decltype(start){}) start = now;
    if (now - start > patience) return false;
    if (now - start > 20us) std::this_thread::yield();
  }
}

/// A thread's rounding and flush-to-zero modes. On x86-64 the whole environment would include the x87 unit's, which no
/// kernel uses and which is slow to read and write.
class FloatModes {
 public:
#ifdef __x86_64__
  void save() { modes_ = __builtin_ia32_stmxcsr(); }
  void restore() const { __builtin_ia32_ldmxcsr(modes_); }

 private:
  unsigned modes_;
#else
  void save() { std::fegetenv(&modes_); }
  void restore() const { std::fesetenv(&modes_); }

 private:
  std::fenv_t modes_;
#endif
};

struct Task {
  void (*body)(const void* context, int part);
  const void* context;
  FloatModes modes;  ///< The caller's.
};

class alignas(64) Worker {
 public:
  /// False if the worker is another caller's for now, or cannot be started.
  bool offer(const Task& task, int part) {
    if (!moves(State::idle, State::reserved)) return false;
    if (!started_ && !start()) return state_ = State::idle, false;
    task_ = task;
    part_ = part;
    state_ = State::offered;
    if (asleep_ != 0) asleep_ = 0, asleep_.notify_one();
    return true;
  }

  /// Takes the offer back, unless the worker has begun.
  bool withdraw() { return state_ == State::offered && moves(State::offered, State::idle); }

  void join() {
    spin_until([&] { return state_ == State::done; }, std::chrono::steady_clock::duration::max());
    state_.store(State::idle, std::memory_order_release);
  }

  /// A forked child has none of its parent's threads.
  void forget() {
    started_ = false;
    asleep_ = 0;
    state_ = State::idle;
  }

 private:
  enum class State : uint8_t { idle, reserved, offered, running, done };

  bool moves(State from, State to) { return state_.compare_exchange_strong(from, to); }

  bool start() {
    if (!workspace_) workspace_ = std::aligned_alloc(64, kWorkspaceBytes);
    if (!workspace_) return false;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, 1 << 20);
    // The program's signals should reach its own threads. A new thread inherits this mask.
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread{};
    started_ = pthread_create(&thread, &attributes, serve, this) == 0;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    pthread_attr_destroy(&attributes);
    return started_;
  }

  [[noreturn]] static void* serve(void* worker) {
    Worker& self = *static_cast<Worker*>(worker);
    thread_workspace = self.workspace_;
    for (;;) {
      // Long enough for the gaps between the parallel loops of a training step.
      if (!spin_until([&] { return self.state_ == State::offered; }, 500us)) {
        self.asleep_ = 1;
        if (self.state_ != State::offered) self.asleep_.wait(1);
        self.asleep_ = 0;
      }
      if (!self.moves(State::offered, State::running)) continue;
      self.task_.modes.restore();
      self.task_.body(self.task_.context, self.part_);
      self.state_.store(State::done, std::memory_order_release);
    }
  }

  std::atomic<State> state_{State::idle};
  bool started_ = false;
  int part_ = 0;
  Task task_{};
  std::atomic<int> asleep_{0};
  void* workspace_ = nullptr;
};

// They have no destructors, and their threads never end, so they also serve calls that come after main.
constinit Worker workers[kMaxThreads];
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  for (Worker& worker : workers) worker.forget();
});

}  // namespace

void run_parts(int parts, void (*body)(const void* context, int part), const void* context) {
  Task task{body, context, {}};
  task.modes.save();
  bool offered[kMaxThreads];
  for (int part = 1; part < parts; ++part) offered[part] = workers[part].offer(task, part);
  body(context, 0);
  for (int part = parts - 1; part > 0; --part) {
    offered[part] = offered[part] && !workers[part].withdraw();
    if (!offered[part]) body(context, part);
  }
  for (int part = 1; part < parts; ++part) {
    if (offered[part]) workers[part].join();
  }
}

}  // namespace reel::detail::cpu
