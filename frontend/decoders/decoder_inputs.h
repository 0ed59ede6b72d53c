// The inputs of a decoder, as Optimum and ONNX Runtime GenAI name them.

#ifndef BENDAY_FRONTEND_DECODERS_DECODER_INPUTS_H_
#define BENDAY_FRONTEND_DECODERS_DECODER_INPUTS_H_

#include <string_view>

#include "core/model/model.h"

namespace benday {

inline constexpr char kTokenIds[] = "input_ids";
inline constexpr char kAttentionMask[] = "attention_mask";
inline constexpr char kPositionIds[] = "position_ids";
inline constexpr char kUseCache[] = "use_cache_branch";
inline constexpr std::string_view kPastPrefix = "past_key_values.";
inline constexpr std::string_view kPresentPrefix = "present.";

// Whether its attention takes only each row's length from the mask.
bool CountsItsMask(const ModelGraph& graph);

// Makes all but the tokens optional. They default to an empty past, a mask of
// ones, positions that count the unmasked tokens, and `uses_cache`.
void FillDecoderInputs(Model& model, bool uses_cache = false);

}  // namespace benday

#endif  // BENDAY_FRONTEND_DECODERS_DECODER_INPUTS_H_
