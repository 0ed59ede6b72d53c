// How the library's weights are named and laid out in Hugging Face's files.

#ifndef BENDAY_MODELS_BERT_CHECKPOINT_NAMES_H_
#define BENDAY_MODELS_BERT_CHECKPOINT_NAMES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"

namespace benday::bert {

inline constexpr char kEncoderPrefix[] = "bert.";
inline constexpr char kWordTableKey[] = "embeddings.word_embeddings.weight";
inline constexpr char kClassifierKey[] = "classifier.weight";
inline constexpr char kPredictionBiasKey[] = "cls.predictions.bias";

// The name of a stored tensor in today's spelling, without kEncoderPrefix.
std::string KeyOf(std::string_view stored_name);

// Whether a model with a head stores the tensor under kEncoderPrefix.
bool TakesPrefix(std::string_view key);

// Whether a checkpoint may lack the tensor. The pooler counts as a head.
bool IsOfHead(std::string_view key);

// Where one of the library's weights is stored.
struct StoredAs {
  std::vector<std::string> keys;  // Several stand side by side in the weight.
  bool transposed = false;        // Each is [out, in].

  // That of each part, for a weight of this shape.
  Shape PartShape(Shape whole) const;

  // From the stored parts to the weight, and back. The results are float32,
  // and share nothing with the arguments.
  absl::StatusOr<Tensor> Join(const std::vector<Tensor>& parts,
                              const Shape& whole) const;
  absl::StatusOr<std::vector<Tensor>> Split(const Tensor& weight) const;
};

// Empty for a name that Hugging Face's BERT has nothing like.
std::optional<StoredAs> FindStored(std::string_view weight);

}  // namespace benday::bert

#endif  // BENDAY_MODELS_BERT_CHECKPOINT_NAMES_H_
