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

# The core is built for each SIMD level as a module of its own, so that the linker can never hand
# a higher level's copies of shared inline functions to a lower one.
# The compiler is asked for the target, since a Mac may be building for the other kind of Mac.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" targets_x86_64)
check_cxx_symbol_exists(__aarch64__ "" targets_aarch64)
set(all_levels plain)  # Each needs all that the one before it needs.
if(targets_x86_64 AND APPLE)  # Before 12.2, macOS loses AVX-512's mask registers in a signal.
  list(APPEND all_levels avx2)
elseif(targets_x86_64)
  list(APPEND all_levels avx2 avx512)
elseif(targets_aarch64)
  list(APPEND all_levels neon)
endif()
set(FEEDLINE_LEVELS "" CACHE STRING "SIMD levels to build, if not all")
separate_arguments(FEEDLINE_LEVELS)

# The checks build only the levels that this processor can run, and `make demo` only its best.
if(FEEDLINE_NATIVE_TESTS OR FEEDLINE_THREAD_TESTS OR FEEDLINE_FUZZ
    OR "$ENV{FEEDLINE_HOST_LEVEL_ONLY}")
  file(WRITE ${CMAKE_BINARY_DIR}/host_level.cpp [[
    #include <cstdio>
    #include "simd/levels.h"
    int main() { std::fputs(feedline::simd::best_level(), stdout); }]])
  try_run(failed compiled ${CMAKE_BINARY_DIR} ${CMAKE_BINARY_DIR}/host_level.cpp
    CMAKE_FLAGS -DINCLUDE_DIRECTORIES=${CMAKE_SOURCE_DIR}/native RUN_OUTPUT_VARIABLE host_level)
  if(compiled AND NOT failed)
    string(REGEX REPLACE "(${host_level});.*" "\\1" all_levels "${all_levels}")
    if("$ENV{FEEDLINE_HOST_LEVEL_ONLY}")
      list(GET all_levels -1 all_levels)
    endif()
  endif()
endif()
if(NOT FEEDLINE_LEVELS)
  set(FEEDLINE_LEVELS ${all_levels})
endif()

# native/simd/levels.h must check for every extension that these allow.
set(flags_avx2 -mavx2 -mbmi -mbmi2 -mf16c -mlzcnt -mmovbe)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vbmi
  -mavx512vbmi2 -mprefer-vector-width=256 -DFEEDLINE_AVX512)
set(flags_neon -DFEEDLINE_NEON)
if(NOT APPLE)  # Apple's baseline has the CRC instructions.
  list(APPEND flags_neon -march=armv8-a+crc)
endif()

file(GLOB core_sources CONFIGURE_DEPENDS
  native/*.cpp native/jpeg/*.cpp native/kernels/*.cpp native/ops/*.cpp native/png/*.cpp
  native/records/*.cpp native/webp/*.cpp)
file(GLOB binding_sources CONFIGURE_DEPENDS native/bindings/*.cpp)
list(FILTER binding_sources EXCLUDE REGEX "/module\\.cpp$")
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

# The avx512 level compiles only these files anew, and takes the others' objects from avx2. Scalar
# code gains nothing from it and can lose: GCC then keeps integers in vector and mask registers.
set(wide_sources ${core_sources})
list(FILTER wide_sources INCLUDE REGEX "/(jpeg/(colour|idct)|kernels/(resize|write))\\.cpp$")
list(REMOVE_ITEM core_sources ${wide_sources})

find_package(Threads REQUIRED)
function(add_objects name level)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PUBLIC native)
  target_link_libraries(${name} PUBLIC Threads::Threads)
  # No contraction: every level must round alike.
  target_compile_options(${name} PUBLIC
    ${flags_${level}} -ffp-contract=off -fno-math-errno -Wno-psabi -Wall -Wextra)
endfunction()

# Parsing these headers is over half of the compile time. ccache would miss with them.
function(precompile_headers name)
  if((SKBUILD OR FEEDLINE_NATIVE_TESTS OR FEEDLINE_THREAD_TESTS) AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    target_precompile_headers(${name} PRIVATE ${ARGN} <algorithm> <array> <chrono> <cmath>
      <optional> <span> <stdexcept> <variant> native/op.h native/simd.h)
  endif()
endfunction()

add_custom_target(digests)
foreach(level IN LISTS FEEDLINE_LEVELS)
  string(REPLACE avx512 avx2 base ${level})
  if(NOT TARGET rest_${base})
    add_objects(rest_${base} ${base} ${core_sources})
    precompile_headers(rest_${base})
  endif()
  add_objects(core_${level} ${level} ${wide_sources})
  target_sources(core_${level} INTERFACE $<TARGET_OBJECTS:rest_${base}>)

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
      native/bindings/module.cpp $<TARGET_OBJECTS:bindings_${base}>)
    target_compile_definitions(_core_${level} PRIVATE FEEDLINE_MODULE=_core_${level})
    target_link_libraries(_core_${level} PRIVATE core_${level})
    install(TARGETS _core_${level} LIBRARY DESTINATION feedline/_native)

    if(NOT TARGET bindings_${base})
      add_objects(bindings_${base} ${base} ${binding_sources})
      target_link_libraries(bindings_${base} PRIVATE nanobind-static)
      nanobind_opt_size(bindings_${base})
      precompile_headers(bindings_${base} <nanobind/nanobind.h>)
    endif()
  endif()
endforeach()

if(TARGET nanobind-static)  # As one file, it parses its headers once.
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
