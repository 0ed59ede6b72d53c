#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "tests/fuzz/mutators.h"

namespace benday::fuzz {

std::string MutateText(std::string_view text, Dice& dice) {
  constexpr std::string_view kDigits = "-0123456789";
  if (text.empty()) return "";
  // Digits after these are no part of a name.
  size_t begin = dice.Below(std::ssize(text));
  do {
    begin = text.find_first_of("[{,=", begin);
    if (begin++ >= text.size() - 1) return "";
  } while (kDigits.find(text[begin]) == std::string_view::npos);
  const size_t end =
      std::min(text.find_first_not_of(kDigits, begin), text.size());
  std::string number = absl::StrCat(dice.Int());
  if (dice.Below(8) == 0) absl::StrAppend(&number, ",", dice.Int());
  return absl::StrCat(text.substr(0, begin), number, text.substr(end));
}

std::string MutateCheckpoint(std::string_view bytes, Dice& dice) {
  constexpr size_t kWord = sizeof(uint64_t);
  uint64_t length = 0;
  if (bytes.size() < kWord) return "";
  std::memcpy(&length, bytes.data(), kWord);
  if (length > bytes.size() - kWord) return "";
  std::string header(bytes.substr(kWord, length));
  std::string data(bytes.substr(kWord + length));
  if (data.size() < kWord || dice.Below(3) == 0) {
    header = MutateText(header, dice);
  } else {
    const int64_t whole = dice.Int();
    const double real = dice.Float();
    std::memcpy(&data[dice.Below(std::ssize(data) / 8) * kWord],
                dice.Below(2) == 0 ? static_cast<const void*>(&whole) : &real,
                kWord);
  }
  length = header.size();
  return absl::StrCat(
      std::string_view(reinterpret_cast<const char*>(&length), kWord), header,
      data);
}

}  // namespace benday::fuzz
