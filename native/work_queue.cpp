#include "work_queue.h"

#include <algorithm>
#include <chrono>
#include <stdexcept>

namespace feedline {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// A job is stalled when threads are idle at two polls in a row.
constexpr auto kBetweenPolls = 25ms;
// Then the caller gets a turn, in which Python sees Ctrl-C.
constexpr int kPolls = 10;

}  // namespace

WorkQueue::JobId WorkQueue::open_job(int samples, bool needs_finishing) {
  const std::lock_guard lock(mutex_);
  jobs_.emplace(++last_id_, Job{samples, needs_finishing});
  count_complete(last_id_, 0);  // A rank's share of a short step may be empty.
  return last_id_;
}

void WorkQueue::add_rows(JobId job, Rows rows) {
  if (rows.end <= rows.begin || rows.at_a_time < 1) throw std::invalid_argument("no rows to run");
  std::unique_lock lock(mutex_);
  if (!jobs_.contains(job)) throw std::out_of_range("no such job");
  const int count = rows.end - rows.begin;
  waiting_.push_back({job, true, runs_.insert(runs_.end(), {std::move(rows), count})});
  lock.unlock();
  work_came_.notify_one();
}

void WorkQueue::add_task() {
  std::unique_lock lock(mutex_);
  waiting_.push_back({kTask});
  lock.unlock();
  work_came_.notify_one();
}

void WorkQueue::complete(JobId job, int samples) {
  const std::lock_guard lock(mutex_);
  jobs_.at(job).needs_finishing = true;
  count_complete(job, samples);
}

std::vector<int> WorkQueue::declined_slots(JobId job) {
  const std::lock_guard lock(mutex_);
  return jobs_.at(job).declined;
}

void WorkQueue::end_job(JobId job) {
  std::unique_lock lock(mutex_);
  jobs_.at(job).ended = true;
  lock.unlock();
  job_ended_.notify_all();
}

void WorkQueue::count_complete(JobId id, int samples) {
  Job& job = jobs_.at(id);
  if (job.incomplete -= samples) return;
  if (job.needs_finishing || !job.declined.empty()) {
    waiting_.push_front({id});  // The consumer may be waiting for it.
    work_came_.notify_one();
  } else {
    job.ended = true;
    job_ended_.notify_all();
  }
}

WorkQueue::JobId WorkQueue::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    ++idle_;
    work_came_.wait(lock, [&] { return stopped_ || !waiting_.empty(); });
    --idle_;
    if (stopped_) return kStop;
    const Item item = waiting_.front();
    const Rows* rows = item.has_rows ? &item.run->rows : nullptr;
    if (!rows || rows->end - rows->begin <= rows->at_a_time) waiting_.pop_front();
    // Threads wake each other, which spares the one that adds work and may hold the GIL.
    if (idle_ && !waiting_.empty()) work_came_.notify_one();
    if (!rows) return item.job;
    run_some(item, lock);
  }
}

void WorkQueue::run_some(Item item, std::unique_lock<std::mutex>& lock) {
  Rows& rows = item.run->rows;
  const int begin = rows.begin, end = rows.begin = std::min(begin + rows.at_a_time, rows.end);
  lock.unlock();
  const auto started = Clock::now();
  std::vector<int> declined;
  try {
    declined = rows.program->run(begin, end, rows.shift, rows.arrays);
  } catch (const std::exception&) {
    declined = rows.program->slots(begin, end, rows.shift);  // Python meets it again, and raises.
  }
  const double seconds = std::chrono::duration<double>(Clock::now() - started).count();
  lock.lock();
  Job& job = jobs_.at(item.job);
  job.seconds += seconds;
  job.declined.insert(job.declined.end(), declined.begin(), declined.end());
  if (!(item.run->incomplete -= end - begin)) {
    released_.push_back(std::move(rows.owner));
    runs_.erase(item.run);
  }
  count_complete(item.job, end - begin);
}

WorkQueue::Report WorkQueue::wait(JobId id) {
  std::unique_lock lock(mutex_);
  const Job& job = jobs_.at(id);
  int idle_polls = 0;
  for (int poll = 0; poll < kPolls; ++poll) {
    if (job_ended_.wait_for(lock, kBetweenPolls, [&] { return stopped_ || job.ended; })) {
      if (!job.ended) return {State::kStopped};
      return {State::kDone, jobs_.extract(id).mapped().seconds};
    }
    idle_polls = idle_ && waiting_.empty() ? idle_polls + 1 : 0;
    if (idle_polls == 2) return {State::kStalled};
  }
  return {State::kBusy};
}

std::vector<std::shared_ptr<void>> WorkQueue::take_released() {
  const std::lock_guard lock(mutex_);
  return std::exchange(released_, {});
}

void WorkQueue::stop() {
  std::unique_lock lock(mutex_);
  stopped_ = true;
  lock.unlock();
  work_came_.notify_all();
  job_ended_.notify_all();
}

}  // namespace feedline
