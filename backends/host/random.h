// The function behind the `random` op. Checkpoints resume bit for bit, so it
// must never change.

#ifndef BENDAY_BACKENDS_HOST_RANDOM_H_
#define BENDAY_BACKENDS_HOST_RANDOM_H_

#include <algorithm>
#include <cstdint>

namespace benday::host {

// Hashes an element's index in two rounds, each with its own half of a 64-bit
// key. The work for an element is all on 32 bits, so that it vectorises.
class RandomStream {
 public:
  RandomStream(int64_t key, int64_t stream)
      : state_(Absorb(Absorb(0, key), stream)) {}

  // Writes the elements from index `first` on. Always inlined, so that it is
  // compiled for the caller's instruction set.
  [[gnu::always_inline]] void Fill(int64_t first, int64_t count,
                                   float* out) const {
    constexpr int64_t kPage = int64_t{1} << 32;
    while (count > 0) {
      const uint64_t key = Absorb(state_, first / kPage);
      const int64_t run = std::min(count, kPage - first % kPage);
      uint32_t counter = static_cast<uint32_t>(first + key);
      const auto second_key = static_cast<uint32_t>(key >> 32);
      for (int64_t i = 0; i < run; ++i, ++counter) {
        const uint32_t bits = Mix(Mix(counter) ^ second_key);
        out[i] = static_cast<float>(static_cast<int32_t>(bits >> 8)) * 0x1p-24F;
      }
      first += run;
      count -= run;
      out += run;
    }
  }

 private:
  // A step of SplitMix64.
  static uint64_t Absorb(uint64_t state, uint64_t word) {
    uint64_t x = (state ^ word) + 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  // MurmurHash3's finaliser.
  [[gnu::always_inline]] static uint32_t Mix(uint32_t x) {
    x = (x ^ (x >> 16)) * 0x85ebca6b;
    x = (x ^ (x >> 13)) * 0xc2b2ae35;
    return x ^ (x >> 16);
  }

  uint64_t state_;
};

}  // namespace benday::host

#endif  // BENDAY_BACKENDS_HOST_RANDOM_H_
