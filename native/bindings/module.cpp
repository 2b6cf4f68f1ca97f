#include <nanobind/nanobind.h>

namespace feedline {
void bind_draws(nanobind::module_& module);
void bind_files(nanobind::module_& module);
void bind_jpeg(nanobind::module_& module);
void bind_mix(nanobind::module_& module);
void bind_records(nanobind::module_& module);
void bind_program(nanobind::module_& module);
}  // namespace feedline

namespace {

bool cpu_has_avx2() {
#if defined(__x86_64__)
  // Every processor with these two also has the other extensions of the AVX2 build.
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
#else
  return false;
#endif
}

}  // namespace

// The extra step expands the name before NB_MODULE pastes it.
#define DEFINE_MODULE(name) NB_MODULE(name, module)

DEFINE_MODULE(FEEDLINE_MODULE) {
  module.def("cpu_has_avx2", &cpu_has_avx2);
  feedline::bind_draws(module);
  feedline::bind_files(module);
  feedline::bind_jpeg(module);
  feedline::bind_mix(module);
  feedline::bind_records(module);
  feedline::bind_program(module);
}
