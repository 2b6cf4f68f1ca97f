#!/usr/bin/env bash
# Builds the core with warnings as errors, for x86-64 and ARM and with GCC and Clang, and checks
# that every SIMD level of every build gives the same bits. ARM code runs under qemu. The
# avx512 level is always built, but runs only if this processor has it: see check_avx512.sh.
#
# Usage: compare_builds.sh [BUILD...], on x86-64 Linux, with the project's python, cmake and ninja
# on the PATH. The first build is the reference.
set -euo pipefail
cd "$(dirname "$0")/../.."
results=build/digests
rm -rf $results
python tests/native/make_jpegs.py $results/jpegs

python=(-DPython_EXECUTABLE="$(which python)" -Dnanobind_DIR="$(python -m nanobind --cmake_dir)")
arm=(-DFEEDLINE_MODULES=OFF -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64
  -DCMAKE_EXE_LINKER_FLAGS=-static)

for build in ${@:-gcc clang gcc-arm clang-arm}; do
  # Clang 16 with libc++ is what Xcode 15 has.
  case $build in
    gcc) options=("${python[@]}" -DCMAKE_CXX_COMPILER=g++) ;;
    clang) options=("${python[@]}" -DCMAKE_CXX_COMPILER=clang++-16 -DCMAKE_CXX_FLAGS=-stdlib=libc++) ;;
    gcc-arm) options=("${arm[@]}" -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++) ;;
    clang-arm) options=("${arm[@]}" -DCMAKE_CXX_COMPILER=clang++-16 -DFEEDLINE_LEVELS=neon
      -DCMAKE_CXX_COMPILER_TARGET=aarch64-linux-gnu) ;;
    *) echo "unknown build $build" >&2 && exit 2 ;;
  esac
  best=avx2 emulator=
  # The oldest 64-bit model, so that a newer instruction is an error.
  [[ $build != *-arm ]] || best=neon emulator="qemu-aarch64 -cpu cortex-a53"

  cmake -S . -B "build/$build" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_COMPILE_WARNING_AS_ERROR=ON "${options[@]}" >/dev/null
  ninja -C "build/$build" --quiet -j "$(nproc)" all digests
  test -x "build/$build/digests_$best"

  for program in "build/$build"/digests_*; do
    output=$results/$build-${program##*_}
    if [[ $program == *_avx512 ]] && ! grep --quiet "level: avx512" $results/$build-avx2.log; then
      echo "$program: not run, as this processor lacks that level" && continue
    fi
    $emulator "$program" $results/jpegs >"$output" 2>"$output.log" ||
      { cat "$output.log" && exit 1; }
    grep --quiet --extended-regexp "level: ($best|avx512)" "$output.log"
    diff "${reference:=$output}" "$output"
    echo "$program: the same $(wc -l <"$output") digests as $reference"
  done
  # A near miss, which must be noticed.
  $emulator "build/$build/digests_$best" $results/jpegs truncate >$results/truncated 2>/dev/null
  if cmp --quiet "$reference" $results/truncated; then
    echo "$build: another way of rounding went unnoticed" >&2 && exit 1
  fi
done
