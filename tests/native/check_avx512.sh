#!/usr/bin/env bash
# Checks in an emulator that the avx512 level is chosen, and gives the plain level's bits.
#
# Usage: check_avx512.sh [WORD...], with the project's python, cmake and ninja on the PATH. With
# words, it compares only the digests that have one in their name. CXX names the compiler.
set -euo pipefail
cd "$(dirname "$0")/../.."
compiler=${CXX:-g++}
build=build/avx512-${compiler##*/}
cmake -S . -B "$build" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_CXX_COMPILER="$compiler" -DFEEDLINE_MODULES=OFF -DCMAKE_EXE_LINKER_FLAGS=-static >/dev/null
ninja -C "$build" --quiet -j "$(nproc)" digests
python tests/native/make_jpegs.py "$build/jpegs"
cd "$build"
./digests_plain jpegs "$@" >plain 2>/dev/null

../../tests/native/emulate_avx512.sh digests_avx{2,512} jpegs plain <<END
./digests_avx512 jpegs ${*@Q} >avx512 2>log || { cat log; exit 1; }
grep "level: avx512" log

# Bochs 2.7 rounds ties away from zero when it makes float16, where processors round to even. Those
# lines must therefore equal the avx2 level's here, which compare_builds.sh checks on hardware.
./digests_avx2 jpegs " float16" Round >avx2 2>/dev/null
awk '{ name = substr(\$0, 18) }
  NR == FNR { here[name] = \$0; next }
  { print name in here ? here[name] : \$0 }' avx2 plain >expected
diff expected avx512
echo "the same \$(wc -l <avx512) digests"

# A near miss, which must be noticed.
./digests_avx512 jpegs "streaming batches" truncate >truncated 2>/dev/null
test -s truncated
if grep -Fxf truncated plain; then echo "another way of rounding went unnoticed"; exit 1; fi
END
