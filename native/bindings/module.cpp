#include <nanobind/nanobind.h>

#include "simd/levels.h"

namespace feedline {
void bind_draws(nanobind::module_& module);
void bind_files(nanobind::module_& module);
void bind_image_files(nanobind::module_& module);
void bind_instances(nanobind::module_& module);
void bind_jpeg(nanobind::module_& module);
void bind_libraries(nanobind::module_& module);
void bind_mix(nanobind::module_& module);
void bind_records(nanobind::module_& module);
void bind_program(nanobind::module_& module);
void bind_work_queue(nanobind::module_& module);
}  // namespace feedline

// The extra step expands the name before NB_MODULE pastes it.
#define DEFINE_MODULE(name) NB_MODULE(name, module)

DEFINE_MODULE(FEEDLINE_MODULE) {
  module.def("best_level", &feedline::simd::best_level);
  feedline::bind_draws(module);
  feedline::bind_files(module);
  feedline::bind_image_files(module);
  feedline::bind_instances(module);
  feedline::bind_jpeg(module);
  feedline::bind_libraries(module);
  feedline::bind_mix(module);
  feedline::bind_records(module);
  feedline::bind_program(module);
  feedline::bind_work_queue(module);
}
