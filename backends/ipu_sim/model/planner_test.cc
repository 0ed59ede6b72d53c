#include "backends/ipu_sim/model/planner.h"

#include <cstdint>
#include <limits>

#include "gtest/gtest.h"

namespace benday::ipu_sim {
namespace {

constexpr int64_t kTiles = 1472;
constexpr int64_t kAmple = 400'000;

Product Halves(int64_t rows, int64_t inner, int64_t columns) {
  return {.rows = rows, .inner = inner, .columns = columns, .macs = 32};
}

TEST(PlannerTest, NeverBeatsTheMatrixUnitsAndNearsThemWhenLarge) {
  double efficiency = 0;
  for (const int64_t n : {1, 7, 64, 300, 1024, 4096}) {
    const Plan plan = PlanProduct(Halves(n, n, n), kTiles, kAmple);
    const double next = n * n * n / (32.0 * kTiles) / plan.cycles;
    EXPECT_GT(next, efficiency) << n;
    EXPECT_LE(plan.scratch.tiles, kTiles);
    efficiency = next;
  }
  EXPECT_GT(efficiency, 0.6);
  EXPECT_LT(efficiency, 1);
}

TEST(PlannerTest, MoreMemoryNeverCostsCycles) {
  for (const Product& product :
       {Halves(1000, 512, 30000), Halves(64, 50000, 640)}) {
    double cycles = std::numeric_limits<double>::infinity();
    for (int64_t budget = 8000; budget < 640'000; budget += budget / 2) {
      const Plan plan = PlanProduct(product, kTiles, budget);
      EXPECT_LE(plan.scratch.bytes_each, budget);
      EXPECT_LE(plan.cycles, cycles) << budget;
      cycles = plan.cycles;
    }
  }
}

TEST(PlannerTest, MoreWorkNeverCostsFewerCycles) {
  for (const auto axis : {&Product::rows, &Product::inner, &Product::columns}) {
    for (Product product : {Halves(40, 54, 5653), Halves(215, 78, 35)}) {
      product.left_in_place = product.right_in_place = true;
      double cycles = 0;
      for (int i = 0; i < 12; ++i, product.*axis += product.*axis / 10) {
        const double next = PlanProduct(product, kTiles, kAmple).cycles;
        EXPECT_GE(next, cycles) << product.*axis;
        cycles = next;
      }
    }
  }
}

TEST(PlannerTest, TakesTheSmallestPlanIfNoneMeetsTheBudget) {
  const Product product = Halves(512, 512, 512);
  const Plan smallest = PlanProduct(product, kTiles, 0);
  const int64_t bytes = smallest.scratch.bytes_each;
  EXPECT_GT(smallest.serial_splits, 1);
  EXPECT_EQ(PlanProduct(product, kTiles, bytes - 1).scratch.bytes_each, bytes);
  EXPECT_LT(bytes, PlanProduct(product, kTiles, kAmple).scratch.bytes_each);
}

TEST(PlannerTest, OverlappingWindowsSaveExchange) {
  Product product = Halves(8 * 56 * 56, 64 * 9, 64);
  const Plan unrolled = PlanProduct(product, kTiles, kAmple);
  product.window = {.axes = 2, .taps = 9};
  EXPECT_LT(PlanProduct(product, kTiles, kAmple).cycles, 0.9 * unrolled.cycles);
}

TEST(PlannerTest, HandlesEmptyProductsAndOneTile) {
  EXPECT_EQ(PlanProduct(Halves(0, 4, 4), kTiles, kAmple).cycles, 0);
  EXPECT_GT(PlanProduct(Halves(96, 96, 96), 1, kAmple).cycles,
            96 * 96 * 96 / 32);
}

}  // namespace
}  // namespace benday::ipu_sim
