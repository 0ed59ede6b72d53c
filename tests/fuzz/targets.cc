#include "tests/fuzz/targets.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "core/testing/testing.h"

namespace benday::fuzz {
namespace {

// Kernels may loop over the other axes of an empty tensor.
bool IsSmall(Value value) {
  constexpr int64_t kMaxElements = 4096;
  int64_t elements = 1;
  for (int64_t size : value.shape()) elements *= std::max<int64_t>(size, 1);
  return elements <= kMaxElements;
}

bool IsQuickFor(const Graph& graph, int64_t runs) {
  constexpr int64_t kMaxRuns = 64;
  return std::ranges::all_of(graph.parameters(), IsSmall) &&
         std::ranges::all_of(graph.nodes(), [&](const Node* node) {
           const int64_t count = node->attrs().GetInt("count", 1);
           return count <= kMaxRuns / runs &&
                  std::ranges::all_of(node->outputs(), IsSmall) &&
                  std::ranges::all_of(node->regions(), [&](const Region& body) {
                    return count <= 0 || IsQuickFor(*body, runs * count);
                  });
         });
}

}  // namespace

std::string PickDevice(size_t choice) {
  static const auto* const kDevices = [] {
    auto* devices = new std::vector<std::string>();
    for (const Registry::Entry& entry : TestRegistry().Entries()) {
      if (entry.kind == "backend") devices->push_back(entry.name);
    }
    return devices;
  }();
  return (*kDevices)[choice % kDevices->size()];
}

bool IsQuick(const Graph& graph) { return IsQuickFor(graph, 1); }

}  // namespace benday::fuzz
