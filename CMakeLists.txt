cmake_minimum_required(VERSION 3.20)
project(feedline LANGUAGES CXX)

option(FEEDLINE_NATIVE_TESTS "Build native/tests under ASan and UBSan, and no Python module" OFF)
option(FEEDLINE_MODULES "Build the Python modules" ON)
option(FEEDLINE_THREAD_TESTS "Build the modules and a threaded test under ThreadSanitizer" OFF)
option(FEEDLINE_FUZZ "Build native/fuzz with Clang's libFuzzer, and nothing else" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# The whole core is built once for each SIMD level, as a module of its own, so that the linker can
# never hand AVX2 copies of shared inline functions to the plain build.
# The compiler is asked for the target, since a Mac may be building for the other kind of Mac.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" targets_x86_64)
check_cxx_symbol_exists(__aarch64__ "" targets_aarch64)
set(default_levels plain)
if(targets_x86_64)
  list(APPEND default_levels avx2)
elseif(targets_aarch64)
  list(APPEND default_levels neon)
endif()
set(FEEDLINE_LEVELS "${default_levels}" CACHE STRING "SIMD levels to build")
# For `make demo`. It is not a cache variable, so the next build has every level again.
if("$ENV{FEEDLINE_HOST_LEVEL_ONLY}")
  file(WRITE ${CMAKE_BINARY_DIR}/host_level.cpp [[
    #include <cstdio>
    #include "simd/levels.h"
    int main() { std::fputs(feedline::simd::best_level(), stdout); }]])
  try_run(failed compiled ${CMAKE_BINARY_DIR} ${CMAKE_BINARY_DIR}/host_level.cpp
    CMAKE_FLAGS -DINCLUDE_DIRECTORIES=${CMAKE_SOURCE_DIR}/native RUN_OUTPUT_VARIABLE host_level)
  if(compiled AND NOT failed)
    set(FEEDLINE_LEVELS ${host_level})
  endif()
endif()
set(flags_avx2 -mavx2 -mbmi -mbmi2 -mf16c -mlzcnt -mmovbe)
set(flags_neon -DFEEDLINE_NEON)
if(NOT APPLE)  # Apple's baseline has the CRC instructions.
  list(APPEND flags_neon -march=armv8-a+crc)
endif()

file(GLOB core_sources CONFIGURE_DEPENDS
  native/*.cpp native/jpeg/*.cpp native/kernels/*.cpp native/ops/*.cpp native/png/*.cpp
  native/records/*.cpp native/webp/*.cpp)
file(GLOB binding_sources CONFIGURE_DEPENDS native/bindings/*.cpp)
file(GLOB test_sources CONFIGURE_DEPENDS native/tests/*_test.cpp)

if(FEEDLINE_FUZZ)
  include(native/fuzz/targets.cmake)
  return()
endif()

if(FEEDLINE_THREAD_TESTS)
  include(native/tests/threads.cmake)
endif()

if(FEEDLINE_NATIVE_TESTS)
  enable_testing()
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
elseif(FEEDLINE_MODULES)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(nanobind CONFIG REQUIRED)
endif()

find_package(Threads REQUIRED)
add_custom_target(digests)
foreach(level IN LISTS FEEDLINE_LEVELS)
  add_library(core_${level} OBJECT ${core_sources})
  target_include_directories(core_${level} PUBLIC native)
  target_link_libraries(core_${level} PUBLIC Threads::Threads)
  # No contraction: every level must round alike.
  target_compile_options(core_${level} PUBLIC
    ${flags_${level}} -ffp-contract=off -fno-math-errno -Wno-psabi -Wall -Wextra)

  add_executable(digests_${level} EXCLUDE_FROM_ALL native/tests/digests.cpp)
  target_link_libraries(digests_${level} PRIVATE core_${level})
  add_dependencies(digests digests_${level})

  if(FEEDLINE_NATIVE_TESTS)
    foreach(source IN LISTS test_sources)
      cmake_path(GET source STEM name)
      add_executable(${name}_${level} ${source})
      target_link_libraries(${name}_${level} PRIVATE core_${level})
      add_test(NAME ${name}_${level} COMMAND ${name}_${level} ${FEEDLINE_TEST_FILES})
    endforeach()
  elseif(FEEDLINE_MODULES)
    # Unstripped, so that profilers and crash reports name the functions.
    nanobind_add_module(_core_${level} NB_STATIC NOSTRIP NB_DOMAIN feedline_${level}
      ${binding_sources})
    target_compile_definitions(_core_${level} PRIVATE FEEDLINE_MODULE=_core_${level})
    target_link_libraries(_core_${level} PRIVATE core_${level})
    install(TARGETS _core_${level} LIBRARY DESTINATION feedline/_native)

    # Parsing these headers is over half of the compile time. ccache would miss with them.
    if(SKBUILD AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
      set(headers <algorithm> <array> <chrono> <cmath> <optional> <span> <stdexcept> <variant>
        native/op.h native/simd.h)
      target_precompile_headers(core_${level} PRIVATE ${headers})
      target_precompile_headers(_core_${level} PRIVATE <nanobind/nanobind.h> ${headers})
    endif()
  endif()
endforeach()

if(TARGET nanobind-static)  # As one file, it parses its headers once.
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
