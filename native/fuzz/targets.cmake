# A program fuzz_NAME_LEVEL for each NAME.cpp here, under AddressSanitizer and UBSan, and a test
# that runs it on the corpus in FUZZ_CORPUS/NAME and the regression cases in cases/NAME.
enable_testing()
add_compile_options(-O1 -g1 -Wno-psabi -D_GLIBCXX_ASSERTIONS
  -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined)
include_directories(native)

file(GLOB parsers CONFIGURE_DEPENDS
  native/jpeg/*.cpp native/png/*.cpp native/records/*.cpp native/webp/*.cpp
  native/image.cpp native/kernels/instances.cpp)
file(GLOB targets CONFIGURE_DEPENDS native/fuzz/*.cpp)

# Tracing the comparisons of loops over bits and pixels costs much and guides nothing.
set(loops ${parsers} ${targets})
list(FILTER loops EXCLUDE REGEX "(header|orientation|kernels/instances|jpeg/seek_index|records/(example|polygons|tar|tfrecord))\\.cpp")
set_source_files_properties(${loops} PROPERTIES COMPILE_OPTIONS -fno-sanitize-coverage=trace-cmp)

foreach(level IN LISTS FEEDLINE_LEVELS)
  add_library(parsers_${level} STATIC ${parsers})
  target_compile_options(parsers_${level} PUBLIC ${flags_${level}})
  foreach(source IN LISTS targets)
    cmake_path(GET source STEM name)
    add_executable(fuzz_${name}_${level} ${source})
    target_link_libraries(fuzz_${name}_${level} PRIVATE parsers_${level})
    file(GLOB cases CONFIGURE_DEPENDS native/fuzz/cases/${name})
    add_test(NAME ${name}_${level} COMMAND fuzz_${name}_${level} ${FUZZ_CORPUS}/${name} ${cases}
      -seed=${FUZZ_SEED} -max_total_time=${FUZZ_SECONDS} -max_len=16384 -entropic=0
      -timeout=30 -malloc_limit_mb=256)
  endforeach()
endforeach()
