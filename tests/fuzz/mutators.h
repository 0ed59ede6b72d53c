// Changes to an input that keep its outer form, so that it gets past the
// parser.

#ifndef BENDAY_TESTS_FUZZ_MUTATORS_H_
#define BENDAY_TESTS_FUZZ_MUTATORS_H_

#include <cstdint>
#include <iterator>
#include <limits>
#include <random>
#include <string>
#include <string_view>

namespace benday::fuzz {

class Dice {
 public:
  explicit Dice(uint32_t seed) : engine_(seed) {}

  int Below(int64_t bound) { return static_cast<int>(engine_() % bound); }

  template <typename Range>
  decltype(auto) Pick(Range&& range) {
    return range[Below(std::ssize(range))];
  }

  // Mostly small, and otherwise around a power of two.
  int64_t Int() {
    if (Below(3) != 0) return Below(12) - 3;
    constexpr int kBits[] = {7, 12, 16, 20, 26, 30, 31, 32, 40, 44, 62, 63, 63};
    const uint64_t number = (uint64_t{1} << Pick(kBits)) - Below(2);
    return static_cast<int64_t>(Below(4) == 0 ? -number : number);
  }

  double Float() {
    using Limits = std::numeric_limits<float>;
    constexpr double kOdd[] = {
        0.5,   1e-30, Limits::max(),      -Limits::infinity(),
        -0.25, 1.5,   Limits::infinity(), Limits::quiet_NaN()};
    return Below(2) == 0 ? Pick(kOdd) : static_cast<double>(Int());
  }

 private:
  std::mt19937 engine_;
};

// Each returns nothing for an input that does not have the form.

std::string MutateOnnx(std::string_view bytes, Dice& dice);

// The second model, reading the outputs of the first.
std::string ChainOnnx(std::string_view first, std::string_view second,
                      Dice& dice);

// Replaces a number.
std::string MutateText(std::string_view text, Dice& dice);

// Changes the header or the elements of a safetensors file.
std::string MutateCheckpoint(std::string_view bytes, Dice& dice);

}  // namespace benday::fuzz

#endif  // BENDAY_TESTS_FUZZ_MUTATORS_H_
