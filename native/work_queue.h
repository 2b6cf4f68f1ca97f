// Work for a pool of threads, first in, first out. Bound programs run right here, so that a thread
// goes back to Python only for a Python task.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "bound_program.h"

namespace feedline {

class WorkQueue {
 public:
  using JobId = int64_t;
  // What serve() gives besides the id of a job.
  static constexpr JobId kTask = 0, kStop = -1;

  enum class State { kDone, kBusy, kStalled, kStopped };
  struct Report {
    State state;
    double seconds = 0;  // In bound programs, over all threads.
  };

  // Some inputs of a bound program, for one job.
  struct Rows {
    BoundProgram* program;
    int begin, end, shift;  // As in BoundProgram::run.
    int at_a_time;
    std::vector<BoundProgram::Memory> arrays;
    // Keeps the program and the arrays. It is given back by take_released(), never destroyed here.
    std::shared_ptr<void> owner = {};
  };

  // A job ends when this many samples are done. Python has work left if the job `needs_finishing`,
  // if a task made part of it, or if a file was declined. serve() then first gives its id to one
  // thread, which does that work and calls end_job().
  JobId open_job(int samples, bool needs_finishing);
  void add_rows(JobId job, Rows rows);
  // Has serve() give kTask to some thread, once the work before has been taken.
  void add_task();
  // For samples that a task has made.
  void complete(JobId job, int samples);
  std::vector<int> declined_slots(JobId job);
  void end_job(JobId job);

  // Runs rows until there is something for the caller to do.
  JobId serve();

  // Waits a moment for a job, which is forgotten once it has ended. It is stalled if threads have
  // run out of work meanwhile.
  Report wait(JobId job);

  std::vector<std::shared_ptr<void>> take_released();
  void stop();

 private:
  struct Job {
    int incomplete;
    bool needs_finishing, ended = false;
    double seconds = 0;
    std::vector<int> declined = {};
  };
  struct Run {
    Rows rows;
    int incomplete;
  };
  // Rows to run, or else kTask or a job to finish.
  struct Item {
    JobId job;
    bool has_rows = false;
    std::list<Run>::iterator run = {};
  };

  void run_some(Item item, std::unique_lock<std::mutex>& lock);
  void count_complete(JobId id, int samples);

  std::mutex mutex_;
  std::condition_variable work_came_, job_ended_;
  std::map<JobId, Job> jobs_;
  std::list<Run> runs_;
  std::deque<Item> waiting_;
  std::vector<std::shared_ptr<void>> released_;
  JobId last_id_ = 0;
  int idle_ = 0;
  bool stopped_ = false;
};

}  // namespace feedline
