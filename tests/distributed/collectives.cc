// Holds the plugin's exchanges against sums that each rank can work out alone.
// It is to run under mpirun.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "core/base/tensor.h"
#include "core/plugin/communicator.h"
#include "core/plugin/loader.h"
#include "frontend/job.h"
#include "gtest/gtest.h"

namespace benday {
namespace {

using Combine = Exchange::Combine;
using Kind = Exchange::Kind;

Communicator& Ranks() {
  static Communicator* const kRanks = [] {
    auto* registry = new Registry();
    EXPECT_TRUE(LoadLinkedPlugins(*registry).ok());
    return (new std::shared_ptr(JoinMpiJob(*registry).value()))->get();
  }();
  return *kRanks;
}

// Small enough that every type holds their products.
double Element(int rank, int64_t i) {
  return static_cast<double>((i * 7 + i / 5 + rank) % 4);
}

double Combined(Combine how, int64_t i) {
  double result = Element(0, i);
  for (int rank = 1; rank < Ranks().size(); ++rank) {
    const double x = Element(rank, i);
    if (how == Combine::kAdd) result += x;
    if (how == Combine::kMul) result *= x;
    if (how == Combine::kMax) result = std::max(result, x);
    if (how == Combine::kMin) result = std::min(result, x);
  }
  return result;
}

// Starts one exchange of a buffer of each size, and checks what it defines.
void Check(Kind kind, DType dtype, Combine how, const Ints& sizes) {
  std::vector<Tensor> tensors;
  std::vector<Exchange::Buffer> buffers;
  for (const int64_t size : sizes) {
    std::vector<double> own(size);
    for (int64_t i = 0; i < size; ++i) own[i] = Element(Ranks().rank(), i);
    tensors.push_back(Tensor::Of<double>({size}, own).Cast(dtype).value());
    buffers.push_back({tensors.back().mutable_data(), size});
  }
  ASSERT_TRUE(Ranks().Wait(Ranks().Start({kind, dtype, buffers, how})).ok());
  for (const Tensor& tensor : tensors) {
    const int64_t piece = (tensor.size() - 1) / Ranks().size() + 1;
    const std::vector<double> values = tensor.ToDoubles();
    int64_t wrong = 0;
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const int owner = static_cast<int>(i / piece);
      if (kind == Kind::kReduceScatter && owner != Ranks().rank()) continue;
      const int source = kind == Kind::kBroadcast ? 0 : owner;
      wrong += values[i] != (kind <= Kind::kReduceScatter ? Combined(how, i)
                                                          : Element(source, i));
    }
    EXPECT_EQ(wrong, 0) << "kind " << static_cast<int>(kind) << " on "
                        << tensor.type().ToString();
  }
}

TEST(Collectives, EachKindOnBuffersOfAnySize) {
  for (const Kind kind : {Kind::kAllReduce, Kind::kReduceScatter,
                          Kind::kAllGather, Kind::kBroadcast}) {
    Check(kind, DType::kF32, Combine::kAdd, {1});
    Check(kind, DType::kF32, Combine::kAdd, {5, 0, 1'300'001, 2, 4097});
  }
}

TEST(Collectives, EachWayToCombineEachType) {
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32, DType::kF64,
                            DType::kI32, DType::kI64, DType::kU8}) {
    for (const Combine how :
         {Combine::kAdd, Combine::kMul, Combine::kMax, Combine::kMin}) {
      Check(Kind::kAllReduce, dtype, how, {3, 5000});
    }
  }
}

TEST(Collectives, RowsOfZerosAreSkippedWithoutChangingTheSum) {
  constexpr int64_t kRows = 1000;
  constexpr int64_t kRow = 6;
  for (const int64_t spacing : {1, 2, 17, 5000}) {
    const auto element = [&](int rank, int64_t i) {
      const bool used = (i / kRow + 1 + rank / 2) % spacing == 0;
      return used && i % kRow > 2 ? Element(rank, i) + 1 : 0;
    };
    std::vector<double> table(kRows * kRow);
    std::vector<double> expected(table.size());
    for (int64_t i = 0; i < std::ssize(table); ++i) {
      table[i] = element(Ranks().rank(), i);
      for (int r = 0; r < Ranks().size(); ++r) expected[i] += element(r, i);
    }
    EXPECT_TRUE(Ranks()
                    .Run({Kind::kAllReduce,
                          DType::kF64,
                          {{table.data(), std::ssize(table), kRow}}})
                    .ok());
    EXPECT_TRUE(table == expected) << "every " << spacing << " rows";
  }
}

// The last rank calls nothing until the first, which cannot finish without it,
// has finished and says so in a file.
TEST(Collectives, ExchangesGoOnWhileTheProgramIsBusy) {
  const std::string flag = testing::TempDir() + "/finished";
  std::vector<float> values(3'000'000, 1);
  const Exchange::Buffer buffer = {values.data(), std::ssize(values)};
  const int64_t ticket =
      Ranks().Start({Kind::kAllReduce, DType::kF32, {&buffer, 1}});
  while (Ranks().rank() == Ranks().size() - 1 &&
         !std::filesystem::exists(flag)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  EXPECT_TRUE(Ranks().Wait(ticket).ok());
  if (Ranks().rank() == 0) std::ofstream(flag).put('\n');
  EXPECT_EQ(std::ranges::count(values, Ranks().size()), std::ssize(values));
}

}  // namespace
}  // namespace benday

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
