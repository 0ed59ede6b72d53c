// libFuzzer's entry points. BENDAY_FUZZ_TARGET is onnx, ir or checkpoint.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string>
#include <string_view>

#include "tests/fuzz/mutators.h"
#include "tests/fuzz/targets.h"

namespace benday::fuzz {
namespace {

struct Target {
  std::string_view name;
  absl::Status (*run)(std::string_view);
  std::string (*mutate)(std::string_view, Dice&);
  int bytewise_in_ten;  // How many mutations are left to libFuzzer.
};

constexpr Target kTargets[] = {
    {"onnx", TryOnnx, MutateOnnx, 2},
    {"ir", TryIr, MutateText, 6},
    {"checkpoint", TryCheckpoint, MutateCheckpoint, 7}};

const Target& Chosen() {
  const char* name = std::getenv("BENDAY_FUZZ_TARGET");
  for (const Target& target : kTargets) {
    if (name != nullptr && target.name == name) return target;
  }
  std::cerr << "Run the fuzzer through tools/fuzz.\n";
  std::exit(EXIT_FAILURE);
}

std::string_view View(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// Returns the size, or 0 if there is no room.
size_t Put(const std::string& bytes, uint8_t* out, size_t room) {
  if (bytes.size() > room) return 0;
  std::ranges::copy(bytes, out);
  return bytes.size();
}

}  // namespace

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const absl::Status status = Chosen().run(View(data, size));
  if (status.ok()) return 0;
  std::cerr << "FINDING: " << status.message() << "\n";
  std::abort();
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size,
                                          size_t room, unsigned seed) {
  Dice dice(seed);
  size_t made = 0;
  if (dice.Below(10) >= Chosen().bytewise_in_ten) {
    made = Put(Chosen().mutate(View(data, size), dice), data, room);
  }
  return made > 0 ? made : LLVMFuzzerMutate(data, size, room);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first,
                                            size_t first_size,
                                            const uint8_t* second,
                                            size_t second_size, uint8_t* out,
                                            size_t room, unsigned seed) {
  Dice dice(seed);
  if (dice.Below(4) != 0) return 0;  // Else it would be every other mutation.
  return Put(
      ChainOnnx(View(first, first_size), View(second, second_size), dice), out,
      room);
}

}  // namespace benday::fuzz
