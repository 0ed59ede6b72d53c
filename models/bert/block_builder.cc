#include "models/bert/block_builder.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "patterns/strategy/notes.h"

namespace benday::bert {
namespace {

// The phases between two blocks on one IPU store and load their tensors.
constexpr int64_t kPhasesPerBlock = 4;

}  // namespace

BlockBuilder::BlockBuilder(ModelBuilder& builder, Config config,
                           WeightSource weights, int64_t seed)
    : OnnxWriter(builder),
      config_(std::move(config)),
      weights_(std::move(weights)),
      seed_(seed) {
  Place(0, 0);
  if (config_.mode == Mode::kPhased) defaults().Set(kPhaseNote, 0);
}

absl::StatusOr<Tensor> BlockBuilder::InitialValue(std::string_view name,
                                                  const TensorType& type,
                                                  Start start) {
  std::string full = absl::StrCat(builder().scope().prefix, name);
  if (weights_) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<Tensor> given,
                          weights_(full, type));
    if (given && given->shape() != type.shape) {
      return Invalid("the weight '", full, "' must have the shape ",
                     ShapeToString(type.shape), ", not ",
                     ShapeToString(given->shape()));
    }
    if (given) return given->Cast(type.dtype);
  }
  if (start == Start::kZeros) return Tensor::Zeros(type);
  if (start == Start::kOnes) {
    return Tensor::Of(type.shape, std::vector<float>(type.size(), 1))
        .Cast(type.dtype);
  }
  // A second block in one scope asks for the same names.
  if (builder().Find(full) != nullptr) {
    absl::StrAppend(&full, "/", builder().model().graph.initializers.size());
  }
  return TruncatedNormal(type, config_.initializer_range, seed_, full);
}

Id BlockBuilder::Weight(std::string_view name, const Shape& shape, Start start,
                        DType dtype) {
  if (!ok()) return {};
  absl::StatusOr<Tensor> value =
      InitialValue(name, {config_.dtype, shape}, start);
  Record(value.status());
  if (!value.ok()) return {};
  return Cast(builder().AddInitializer(name, *std::move(value)), dtype);
}

double BlockBuilder::MemoryProportion() {
  const std::vector<double>& shares = config_.available_memory_proportion;
  if (shares.empty()) return -1;
  const int64_t ipu = builder().scope().attrs.GetInt(
      kDeviceNote, defaults().GetInt(kDeviceNote));
  return shares[std::clamp<int64_t>(ipu, 0, std::ssize(shares) - 1)];
}

Id BlockBuilder::MatMul(const Id& x, const Id& y, Attributes attrs) {
  if (const double share = MemoryProportion(); share > 0) {
    attrs.Set(kProportionNote, share);
  }
  return Op("MatMul", {x, y}, std::move(attrs));
}

Id BlockBuilder::TrainingDropout(const Id& x, double ratio) {
  return Dropout(x, config_.training ? ratio : 0);
}

void BlockBuilder::CheckTokens(const Id& tokens) {
  const std::optional<int64_t> rank = RankOf(tokens);
  if (!rank) return;
  const int64_t hidden = config_.hidden_size;
  bool fits = SizeOf(tokens, -1).value_or(hidden) == hidden;
  std::string wanted = absl::StrCat("[batch,sequence,", hidden, "]");
  if (const std::optional<int64_t> length = config_.sequence_length) {
    const int64_t found = SizeOf(tokens, -2).value_or(*length);
    fits &= rank == 3 ? found == *length : rank == 2 && found % *length == 0;
    wanted = absl::StrCat("[batch,", *length, ",", hidden, "] or [batch*",
                          *length, ",", hidden, "]");
  } else {
    fits &= rank == 3;
  }
  if (!fits) {
    Fail("'", tokens, "' is ", builder().Find(tokens)->info.TypeToString(),
         ", but by sequence_length and hidden_size it must be ", wanted);
  }
}

Id BlockBuilder::AsRows(const Id& tokens) {
  CheckTokens(tokens);
  if (!config_.sequence_length || RankOf(tokens) == 2) return tokens;
  return Reshape(tokens, {-1, config_.hidden_size});
}

Id BlockBuilder::AsSequences(const Id& tokens) {
  CheckTokens(tokens);
  if (!config_.sequence_length || RankOf(tokens) == 3) return tokens;
  return Reshape(tokens, {-1, *config_.sequence_length, config_.hidden_size});
}

void BlockBuilder::StartPhase() {
  if (config_.mode != Mode::kPhased) return;
  if (!std::exchange(phase_taken_, true)) return;
  layout_.phases += config_.phased_ipus == 1 ? kPhasesPerBlock : 1;
  layout_.ipus = config_.phased_ipus;
  defaults().Set(kPhaseNote, layout_.phases - 1);
}

void BlockBuilder::Place(int64_t ipu, int64_t stage) {
  if (config_.mode != Mode::kPipelined) return;
  defaults().Set(kDeviceNote, ipu).Set(kStageNote, stage);
  layout_.ipus = std::max(layout_.ipus, ipu + 1);
  layout_.stages = std::max(layout_.stages, stage + 1);
}

void BlockBuilder::MoveToIpu(int64_t ipu) { Place(ipu, ipu); }

void BlockBuilder::ReturnToFirstIpu() {
  if (defaults().GetInt(kDeviceNote) != 0) Place(0, layout_.stages);
}

}  // namespace benday::bert
