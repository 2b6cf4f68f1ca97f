// Several threads share the rows of several jobs, in arrays that are allocated exactly.
#include "work_queue.h"

#include <atomic>
#include <numeric>
#include <thread>

#include "tests/check.h"

using namespace feedline;
using State = WorkQueue::State;

namespace {

constexpr int kJobs = 40, kRowsAJob = 25, kRows = kJobs * kRowsAJob, kWidth = 9;
// One row is a file that the decoder declines, and one is left to a task.
constexpr int kDeclined = 333, kLeftOut = 512;

Array row_at(uint8_t* data) { return {data, Dtype::u8, 1, kWidth, 1, kWidth, 1, 1}; }

State wait_for(WorkQueue& queue, WorkQueue::JobId job) {
  State state;
  do {
    state = queue.wait(job).state;
  } while (state == State::kBusy || state == State::kStalled);
  return state;
}

}  // namespace

int main() {
  std::vector<uint8_t> pixels(kRows * kWidth), slot(kWidth);
  std::iota(pixels.begin(), pixels.end(), 1);
  std::vector<Input> inputs;
  for (int row = kRows - 1; row >= 0; --row) {
    if (row == kDeclined) {
      inputs.push_back({row, std::span<const uint8_t>(pixels)});
    } else if (row != kLeftOut) {
      inputs.push_back({row, row_at(&pixels[row * kWidth])});
    }
  }
  Program copy;
  copy.outputs.assign(kRows, row_at(slot.data()));
  std::vector<int> positions(kRows);
  std::iota(positions.begin(), positions.end(), 0);
  const BoundProgram::Memory templates[] = {{slot}};
  BoundProgram program(std::move(copy), std::move(inputs), positions, templates);

  WorkQueue queue;
  std::atomic<WorkQueue::JobId> job_of_task = 0;
  std::mutex mutex;
  std::map<WorkQueue::JobId, std::vector<int>> finished;
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      for (WorkQueue::JobId job; (job = queue.serve()) != WorkQueue::kStop;) {
        if (job == WorkQueue::kTask) {
          queue.complete(job_of_task, 1);
          continue;
        }
        const std::lock_guard lock(mutex);
        finished[job] = queue.declined_slots(job);
        queue.end_job(job);
      }
    });
  }

  std::vector<std::vector<uint8_t>> batches(kJobs, std::vector<uint8_t>(kRowsAJob * kWidth));
  std::vector<WorkQueue::JobId> jobs;
  const auto owner = std::make_shared<int>();
  for (int i = 0; i < kJobs; ++i) {
    const auto [begin, end] = program.inputs_between(i * kRowsAJob, (i + 1) * kRowsAJob);
    jobs.push_back(queue.open_job(kRowsAJob, i == 0));
    queue.add_rows(jobs[i],
                   {&program, begin, end, -i * kRowsAJob, 1 + i % 7, {{batches[i]}}, owner});
  }
  job_of_task = jobs[kLeftOut / kRowsAJob];
  while (queue.wait(job_of_task).state == State::kBusy) continue;
  CHECK(queue.wait(job_of_task).state == State::kStalled);
  queue.add_task();
  for (int i = 0; i < kJobs; ++i) {
    CHECK(wait_for(queue, jobs[i]) == State::kDone);
    const bool whole = i != kDeclined / kRowsAJob && i != kLeftOut / kRowsAJob;
    const auto expected = pixels.begin() + i * kRowsAJob * kWidth;
    CHECK(std::equal(batches[i].begin(), batches[i].end(), expected) == whole);
    const std::lock_guard lock(mutex);
    CHECK(finished.contains(jobs[i]) == (!whole || i == 0));
  }
  CHECK(queue.take_released().size() == kJobs);
  CHECK(owner.use_count() == 1);

  // The last of these rows would lie past the array's end.
  const auto too_long = queue.open_job(kRowsAJob + 1, false);
  queue.add_rows(too_long, {&program, 0, kRowsAJob + 1, 0, kRows, {{batches[0]}}});
  CHECK(wait_for(queue, too_long) == State::kDone);

  queue.stop();
  CHECK(wait_for(queue, queue.open_job(1, false)) == State::kStopped);
  for (std::thread& thread : threads) thread.join();
  CHECK(finished[jobs[kDeclined / kRowsAJob]] == std::vector{kDeclined % kRowsAJob});
  CHECK(finished[too_long].size() == kRowsAJob + 1);
}
