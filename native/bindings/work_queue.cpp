// Binds a program to a chunk of samples once, and queues its rows for threads.
#include "work_queue.h"

#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <memory>
#include <optional>

#include "bindings/descriptions.h"

namespace nb = nanobind;

namespace feedline {
namespace {

// The bytes of arrays without gaps, of any dtype. Asking for no format is also much quicker.
// A list stands for an array whose slots differ in size, and has an image for each.
std::vector<BoundProgram::Memory> memories(nb::list arrays) {
  std::vector<BoundProgram::Memory> spans;
  for (nb::handle array : arrays) {
    if (nb::isinstance<nb::list>(array)) {
      auto& slots = spans.emplace_back().slots;
      for (nb::handle image : array) slots.push_back(Buffer(image, 3, true).image());
      continue;
    }
    Py_buffer view;
    if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_WRITABLE)) throw nb::python_error();
    spans.push_back({{static_cast<uint8_t*>(view.buf), size_t(view.len)}});
    PyBuffer_Release(&view);  // The caller keeps the arrays, and nothing resizes one.
  }
  return spans;
}

// Keeps the inputs, and an `owner` whose life shows Python that their memory is still in use.
struct PythonBoundProgram {
  PythonBoundProgram(const ProgramDescription& description, nb::object inputs,
                     nb::handle position_array, int slots, nb::list templates, nb::object owner)
      : inputs(inputs), owner(owner) {
    const Inputs& own = nb::cast<const Inputs&>(inputs);
    const Buffer held(position_array, 1);
    const auto positions = held.packed<const int64_t>();
    const auto template_memories = memories(templates);
    nb::gil_scoped_release release;
    program.emplace(description.program(own.samples, slots), own.all,
                    std::vector<int>(positions.begin(), positions.end()), template_memories);
  }

  nb::object inputs, owner;
  std::optional<BoundProgram> program;
};

// Python objects that finished rows have kept are destroyed here, where the GIL is held.
class PythonQueue {
 public:
  PythonQueue() = default;
  PythonQueue(const PythonQueue&) = delete;
  ~PythonQueue() {
    // After a fork, destroying a condition variable would wait for threads that are not there.
    if (getpid() != process_) static_cast<void>(queue.release());
  }

  void add_rows(WorkQueue::JobId job, nb::handle bound, int begin, int end, int shift,
                int at_a_time, nb::list arrays) {
    BoundProgram& program = *nb::cast<PythonBoundProgram&>(bound).program;
    const auto [first, last] = program.inputs_between(begin, end);
    if (first == last) return;
    queue->add_rows(job, {&program, first, last, shift, at_a_time, memories(arrays),
                          std::make_shared<nb::tuple>(nb::make_tuple(bound, arrays))});
  }

  WorkQueue::JobId serve() {
    WorkQueue::JobId job;
    {
      nb::gil_scoped_release release;
      job = queue->serve();
    }
    queue->take_released();
    return job;
  }

  nb::tuple wait(WorkQueue::JobId job) {
    WorkQueue::Report report;
    {
      nb::gil_scoped_release release;
      report = queue->wait(job);
    }
    queue->take_released();
    return nb::make_tuple(report.state, report.seconds);
  }

  std::unique_ptr<WorkQueue> queue = std::make_unique<WorkQueue>();

 private:
  pid_t process_ = getpid();
};

// A method of the queue that needs no conversions.
template <class Result, class... Arguments>
auto forwarded(Result (WorkQueue::*method)(Arguments...)) {
  return [=](PythonQueue& own, Arguments... given) { return (*own.queue.*method)(given...); };
}

}  // namespace

void bind_work_queue(nb::module_& module) {
  nb::set_leak_warnings(false);  // A pass may be under way when the program ends.
  nb::class_<PythonBoundProgram>(module, "BoundProgram")
      .def(
          nb::init<const ProgramDescription&, nb::object, nb::handle, int, nb::list, nb::object>());
  nb::enum_<WorkQueue::State>(module, "JobState")
      .value("DONE", WorkQueue::State::kDone)
      .value("BUSY", WorkQueue::State::kBusy)
      .value("STALLED", WorkQueue::State::kStalled)
      .value("STOPPED", WorkQueue::State::kStopped);
  module.attr("TASK") = WorkQueue::kTask;
  module.attr("STOP") = WorkQueue::kStop;
  nb::class_<PythonQueue>(module, "WorkQueue")
      .def(nb::init<>())
      .def("open_job", forwarded(&WorkQueue::open_job))
      .def("add_rows", &PythonQueue::add_rows)
      .def("add_task", forwarded(&WorkQueue::add_task))
      .def("complete", forwarded(&WorkQueue::complete))
      .def("declined_slots", forwarded(&WorkQueue::declined_slots))
      .def("end_job", forwarded(&WorkQueue::end_job))
      .def("serve", &PythonQueue::serve)
      .def("wait", &PythonQueue::wait)
      .def("stop", forwarded(&WorkQueue::stop));
}

}  // namespace feedline
