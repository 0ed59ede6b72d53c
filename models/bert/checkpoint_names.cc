#include "models/bert/checkpoint_names.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace benday::bert {
namespace {

// A module of `transformers`, and the library's names for its weight and bias.
struct Module {
  std::string_view path;
  std::string_view weight;
  std::string_view bias;
  bool linear = false;
};

constexpr auto kModules = std::to_array<Module>({
    {"embeddings.word_embeddings", "Embedding/Embedding_Dict"},
    {"embeddings.position_embeddings", "Embedding/Positional_Dict"},
    {"embeddings.token_type_embeddings", "Embedding/Segment_Dict"},
    {"embeddings.LayerNorm", "Embedding/Gamma", "Embedding/Beta"},
    {"pooler.dense", "NSP/PoolW", "NSP/PoolB", true},
    {"cls.seq_relationship", "NSP/NspW", "NSP/NspB", true},
    {"cls.predictions.transform.dense", "CLS/LMPredictionW",
     "CLS/LMPredictionB", true},
    {"cls.predictions.transform.LayerNorm", "CLS/Gamma", "CLS/Beta"},
    {"cls.predictions", "", "MLM/ProjectionB"},
    {"qa_outputs", "Squad/SquadW", "Squad/SquadB", true},
    {"classifier", "Classifier/W", "Classifier/B", true},
});

// A name that several rows have is their concatenation.
constexpr auto kLayerModules = std::to_array<Module>({
    {"attention.self.query", "Attention/Q", "Attention/Q_Bias", true},
    {"attention.self.key", "Attention/K", "Attention/K_Bias", true},
    {"attention.self.value", "Attention/V", "Attention/V_Bias", true},
    {"attention.self.query", "Attention/QKV", "Attention/QKV_Bias", true},
    {"attention.self.key", "Attention/QKV", "Attention/QKV_Bias", true},
    {"attention.self.value", "Attention/QKV", "Attention/QKV_Bias", true},
    {"attention.output.dense", "Attention/Out", "Attention/Out_Bias", true},
    {"attention.output.LayerNorm", "Attention/Gamma", "Attention/Beta"},
    {"intermediate.dense", "FF/1/W", "FF/1/B", true},
    {"output.dense", "FF/2/W", "FF/2/B", true},
    {"output.LayerNorm", "FF/Gamma", "FF/Beta"},
});

std::optional<StoredAs> FindIn(absl::Span<const Module> modules,
                               std::string_view prefix, std::string_view name) {
  StoredAs stored;
  for (const Module& module : modules) {
    if (name.empty() || (name != module.weight && name != module.bias))
      continue;
    const bool is_weight = name == module.weight;
    stored.keys.push_back(
        absl::StrCat(prefix, module.path, is_weight ? ".weight" : ".bias"));
    stored.transposed = is_weight && module.linear;
  }
  if (stored.keys.empty()) return std::nullopt;
  return stored;
}

// Calls `copy` with the two offsets of each element of one part: in the whole
// weight, and in the part. Goes by tiles, which a transposition keeps in cache.
template <typename Copy>
void ForEachElement(const StoredAs& stored, const Shape& whole, int64_t part,
                    Copy copy) {
  constexpr int64_t kTile = 32;
  const int64_t rows = whole.size() == 2 ? whole[0] : 1;
  const int64_t width = whole.back();
  const int64_t columns = width / std::ssize(stored.keys);
  const int64_t row_step = stored.transposed ? 1 : columns;
  const int64_t column_step = stored.transposed ? rows : 1;
  for (int64_t top = 0; top < rows; top += kTile) {
    for (int64_t left = 0; left < columns; left += kTile) {
      const int64_t right = std::min(left + kTile, columns);
      for (int64_t i = top; i < std::min(top + kTile, rows); ++i) {
        for (int64_t j = left; j < right; ++j) {
          copy((i * width) + (part * columns) + j,
               (i * row_step) + (j * column_step));
        }
      }
    }
  }
}

}  // namespace

std::string KeyOf(std::string_view stored_name) {
  return absl::StrReplaceAll(absl::StripPrefix(stored_name, kEncoderPrefix),
                             {{"LayerNorm.gamma", "LayerNorm.weight"},
                              {"LayerNorm.beta", "LayerNorm.bias"}});
}

bool TakesPrefix(std::string_view key) {
  return !IsOfHead(key) || key.starts_with("pooler.");
}

bool IsOfHead(std::string_view key) {
  return !key.starts_with("embeddings.") && !key.starts_with("encoder.");
}

Shape StoredAs::PartShape(Shape whole) const {
  whole.back() /= std::ssize(keys);
  if (transposed) std::ranges::reverse(whole);
  return whole;
}

absl::StatusOr<Tensor> StoredAs::Join(const std::vector<Tensor>& parts,
                                      const Shape& whole) const {
  ABSL_ASSIGN_OR_RETURN(Tensor weight, Tensor::Zeros({DType::kF32, whole}));
  float* to = weight.mutable_values<float>().data();
  for (int64_t i = 0; i < std::ssize(parts); ++i) {
    ABSL_ASSIGN_OR_RETURN(const Tensor part, parts[i].Cast(DType::kF32));
    const float* from = part.values<float>().data();
    ForEachElement(*this, whole, i, [=](int64_t in_whole, int64_t in_part) {
      to[in_whole] = from[in_part];
    });
  }
  return weight;
}

absl::StatusOr<std::vector<Tensor>> StoredAs::Split(
    const Tensor& weight) const {
  ABSL_ASSIGN_OR_RETURN(const Tensor whole, weight.Cast(DType::kF32));
  const float* from = whole.values<float>().data();
  std::vector<Tensor> parts(keys.size());
  for (int64_t i = 0; i < std::ssize(parts); ++i) {
    ABSL_ASSIGN_OR_RETURN(
        parts[i], Tensor::Zeros({DType::kF32, PartShape(whole.shape())}));
    float* to = parts[i].mutable_values<float>().data();
    ForEachElement(*this, whole.shape(), i,
                   [=](int64_t in_whole, int64_t in_part) {
                     to[in_part] = from[in_whole];
                   });
  }
  return parts;
}

std::optional<StoredAs> FindStored(std::string_view weight) {
  if (!absl::ConsumePrefix(&weight, "Layer"))
    return FindIn(kModules, "", weight);
  const size_t slash = weight.find('/');
  if (slash == std::string_view::npos) return std::nullopt;
  return FindIn(kLayerModules,
                absl::StrCat("encoder.layer.", weight.substr(0, slash), "."),
                weight.substr(slash + 1));
}

}  // namespace benday::bert
