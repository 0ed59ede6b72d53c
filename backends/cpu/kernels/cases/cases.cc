#include "backends/cpu/kernels/cases/cases.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace benday::cases {

std::string GraphOf(const std::string& parameters, const std::string& nodes,
                    const std::string& results) {
  return absl::StrCat("graph(", parameters, ") {\n", nodes, "\nreturn ",
                      results, "}");
}

void Expand(Cases& cases, const std::string& text,
            const std::vector<Ints>& sizes) {
  for (const Ints& each : sizes) {
    std::string& expanded = cases.emplace_back(text);
    for (size_t i = 0; i < each.size(); ++i) {
      absl::StrReplaceAll({{absl::StrCat("$", i), absl::StrCat(each[i])}},
                          &expanded);
    }
  }
}

std::vector<Ints> Matrices() {
  return {{0, 3}, {3, 0}, {1, 1}, {3, 7}, {5, 67}, {301, 1031}};
}

}  // namespace benday::cases
