// Which of the core's builds a processor can run. CMakeLists.txt has each build's flags.
#pragma once

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace feedline::simd {

// It can also run the levels below this one. Only the plain build can be asked safely.
inline const char* best_level() {
#if defined(__x86_64__)
  struct {
    unsigned eax, ebx, ecx, edx;
  } basic{}, structured{}, extended{};
  __get_cpuid(1, &basic.eax, &basic.ebx, &basic.ecx, &basic.edx);
  __get_cpuid_count(7, 0, &structured.eax, &structured.ebx, &structured.ecx, &structured.edx);
  __get_cpuid(0x80000001, &extended.eax, &extended.ebx, &extended.ecx, &extended.edx);
  const auto has = [](unsigned found, unsigned wanted) { return (found & wanted) == wanted; };

  // The builtin also checks that the operating system saves the registers.
  const bool avx2 = __builtin_cpu_supports("avx2") &&
                    has(basic.ecx, bit_F16C | bit_MOVBE | bit_POPCNT | bit_SSE4_2) &&
                    has(structured.ebx, bit_BMI | bit_BMI2) && has(extended.ecx, bit_LZCNT);
  // Clang takes AVX-512 to include FMA.
  const bool avx512 = __builtin_cpu_supports("avx512f") && has(basic.ecx, bit_FMA) &&
                      has(structured.ebx, bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL) &&
                      has(structured.ecx, bit_AVX512VBMI | bit_AVX512VBMI2);
  return !avx2 ? "plain" : !avx512 ? "avx2" : "avx512";
#elif defined(__aarch64__) && defined(__linux__)
  // NEON itself is always there, but that build also has the optional CRC instructions.
  return getauxval(AT_HWCAP) & HWCAP_CRC32 ? "neon" : "plain";
#elif defined(__aarch64__) && defined(__APPLE__)
  return "neon";
#else
  return "plain";
#endif
}

}  // namespace feedline::simd
