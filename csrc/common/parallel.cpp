#include "common/parallel.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "common/require.h"

namespace insearch {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<int> threads{1};
void (*interrupt_check)() = nullptr;
thread_local bool is_worker = false;

// Waking a sleeping thread costs tens of microseconds, so a thread looks for a moment before it sleeps.
template <class Condition>
void spin_until(Condition holds) {
  const auto deadline = Clock::now() + std::chrono::microseconds(50);
  while (!holds() && Clock::now() < deadline) {
  }
}

struct Job {
  const int64_t count, grain;
  const std::function<void(int64_t, int64_t)>& body;
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error{};

  void work() noexcept {
    try {
      for (int64_t begin; !failed && (begin = next.fetch_add(grain)) < count;) {
        body(begin, std::min(count, begin + grain));
        check_interrupt();
      }
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

class Pool {
 public:
  void run(Job& job, int helpers) {
    if (helpers < 1 || taken_.exchange(true)) return job.work();
    std::unique_lock lock(mutex_);
    try {
      for (; started_ < helpers; ++started_) std::thread(&Pool::serve, this).detach();
    } catch (...) {
      taken_ = false;
      throw;
    }
    job_ = &job;
    seats_ = helpers;
    lock.unlock();
    wake_.notify_all();
    job.work();
    lock.lock();
    seats_ = 0;
    lock.unlock();
    spin_until([&] { return busy_ == 0; });
    lock.lock();
    done_.wait(lock, [&] { return busy_ == 0; });
    taken_ = false;
  }

 private:
  void serve() {
    is_worker = true;
    for (;;) {
      spin_until([&] { return seats_ > 0; });
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [&] { return seats_ > 0; });
      --seats_;
      ++busy_;
      lock.unlock();
      job_->work();
      lock.lock();
      if (--busy_ == 0) done_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable wake_, done_;
  std::atomic<bool> taken_{false};
  std::atomic<int> seats_{0}, busy_{0};  // helpers that may still join the job, and helpers inside it
  int started_ = 0;
  Job* job_ = nullptr;
};

// Never freed, since its threads outlive main. A forked child has none of them, and starts a pool of its own.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

int thread_count() { return threads; }

void set_thread_count(int count) {
  require(count >= 1 && count <= 1024, "threads must be from 1 to 1024");
  threads = count;
}

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  Job job{count, std::max<int64_t>(grain, 1), body};
  pool->run(job, static_cast<int>(std::min<int64_t>(threads - 1, (count - 1) / job.grain)));
  if (job.error) std::rethrow_exception(job.error);
}

void check_interrupt() {
  thread_local Clock::time_point last = Clock::now();
  if (is_worker || !interrupt_check || Clock::now() - last < std::chrono::milliseconds(100)) return;
  last = Clock::now();
  interrupt_check();
}

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

}  // namespace insearch
