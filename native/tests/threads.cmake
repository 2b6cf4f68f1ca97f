# Puts everything under ThreadSanitizer, and adds the threaded tests and a race that must be reported.
enable_testing()
add_compile_options(-O1 -g1 -fsanitize=thread)
add_link_options(-fsanitize=thread)

foreach(level IN LISTS FEEDLINE_LEVELS)
  foreach(name overlap threads work_queue)
    add_executable(${name}_${level} native/tests/${name}_test.cpp)
    target_link_libraries(${name}_${level} PRIVATE core_${level})
    add_test(NAME ${name}_${level} COMMAND ${name}_${level} jpegs)
  endforeach()
  add_test(NAME race_${level} COMMAND threads_${level} jpegs race)
  set_tests_properties(race_${level} PROPERTIES
    ENVIRONMENT TSAN_OPTIONS=halt_on_error=1 PASS_REGULAR_EXPRESSION "ThreadSanitizer: data race")
endforeach()
