// What the blocks of one BERT share: its config, the source of its weights, and
// the place where the next node runs.

#ifndef BENDAY_MODELS_BERT_BLOCK_BUILDER_H_
#define BENDAY_MODELS_BERT_BLOCK_BUILDER_H_

#include <cstdint>
#include <string_view>

#include "models/bert/config.h"
#include "models/bert/model.h"
#include "models/bert/onnx_writer.h"
#include "models/bert/weights.h"

namespace benday::bert {

enum class Start : uint8_t { kZeros, kOnes, kTruncatedNormal };

class BlockBuilder : public OnnxWriter {
 public:
  // `config` must be valid, and `builder` must outlive this.
  BlockBuilder(ModelBuilder& builder, Config config, WeightSource weights = {},
               int64_t seed = 0);

  const Config& config() const { return config_; }
  const Layout& layout() const { return layout_; }

  // A new initializer of the config's dtype, read as `dtype`.
  Id Weight(std::string_view name, const Shape& shape, Start start,
            DType dtype);

  // With the available memory proportion of the present IPU.
  Id MatMul(const Id& x, const Id& y, Attributes attrs = {});
  double MemoryProportion();  // Or -1.

  // With `ratio`, if the config is for training.
  Id TrainingDropout(const Id& x, double ratio);

  // [batch * sequence, hidden] and [batch, sequence, hidden] from either. If
  // the config has no sequence_length, only the second form exists.
  Id AsRows(const Id& tokens);
  Id AsSequences(const Id& tokens);

  // Each of these moves what follows, and only in its own mode.
  void StartPhase();
  void MoveToIpu(int64_t ipu);
  void ReturnToFirstIpu();  // As a later stage.

 private:
  absl::StatusOr<Tensor> InitialValue(std::string_view name,
                                      const TensorType& type, Start start);
  void CheckTokens(const Id& tokens);
  void Place(int64_t ipu, int64_t stage);

  Config config_;
  WeightSource weights_;
  int64_t seed_;
  Layout layout_;
  bool phase_taken_ = false;
};

}  // namespace benday::bert

#endif  // BENDAY_MODELS_BERT_BLOCK_BUILDER_H_
