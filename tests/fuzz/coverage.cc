// Feeds libFuzzer from GCC's instrumentation, which calls one function in each
// basic block where Clang's would give the block a counter.

#include <array>
#include <cstdint>

namespace {

constexpr int kSlotBits = 19;

alignas(4096) std::array<uint8_t, 1 << kSlotBits> counters;
std::array<uintptr_t, 2 << kSlotBits> addresses;  // Pairs, which stay zero.

}  // namespace

// NOLINTBEGIN(*-reserved-identifier,*-identifier-naming): the runtime's names.
extern "C" {

void __sanitizer_cov_8bit_counters_init(uint8_t* begin, uint8_t* end);
void __sanitizer_cov_pcs_init(const uintptr_t* begin, const uintptr_t* end);

// The linker renames the calls, since libFuzzer's own function only refuses.
__attribute__((no_sanitize("address", "undefined"), no_sanitize_coverage)) void
__wrap___sanitizer_cov_trace_pc() {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const auto block = reinterpret_cast<uintptr_t>(__builtin_return_address(0));
  uint8_t& counter = reinterpret_cast<uint8_t*>(
      &counters)[block * kGoldenRatio >> (64 - kSlotBits)];
  counter += counter != UINT8_MAX ? 1 : 0;
}

// Only GCC reports comparisons of floats, and libFuzzer has no use for them.
__attribute__((no_sanitize_coverage)) void __sanitizer_cov_trace_cmpf(
    float /*a*/, float /*b*/) {}
__attribute__((no_sanitize_coverage)) void __sanitizer_cov_trace_cmpd(
    double /*a*/, double /*b*/) {}

__attribute__((constructor)) static void AnnounceCounters() {
  __sanitizer_cov_8bit_counters_init(counters.begin(), counters.end());
  __sanitizer_cov_pcs_init(addresses.begin(), addresses.end());
}
}
// NOLINTEND(*-reserved-identifier,*-identifier-naming)
