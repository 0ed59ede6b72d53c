// Runs a decoder a token at a time.

#ifndef BENDAY_FRONTEND_DECODERS_GENERATOR_H_
#define BENDAY_FRONTEND_DECODERS_GENERATOR_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/base/tensor.h"
#include "core/model/model.h"
#include "core/plugin/registry.h"
#include "core/session/session.h"

namespace benday {

// The cache has spare room, which the mask hides and which doubles when it runs
// out, so few programs are compiled. A model that cannot be told where a token
// stands gets the whole text each time. Not thread-safe.
class Generator {
 public:
  static absl::StatusOr<Generator> Create(const Registry& registry, Model model,
                                          SessionOptions options);

  // Each gives the f32 logits of the token that follows.
  absl::StatusOr<Tensor> Start(const Ints& prompt);
  absl::StatusOr<Tensor> Append(int64_t token);

 private:
  Generator() = default;

  absl::StatusOr<Tensor> RunWhole(int64_t length);
  absl::StatusOr<Tensor> Run(Session::TaskId task, TensorMap inputs,
                             int64_t last);

  // The first `tokens` of a present, in room for `capacity`.
  absl::Status Keep(const Tensor& present, int64_t tokens, int64_t capacity,
                    Tensor& past) const;

  std::unique_ptr<Session> session_;
  Session::TaskId first_ = 0;
  Session::TaskId later_ = 0;
  std::vector<std::string> caches_;  // Such as "0.key". Empty if none is used.
  bool has_positions_ = false;
  bool pads_right_ =
      false;  // Otherwise a window needs the cache beside the new token.

  Ints tokens_;
  TensorMap outputs_;
  TensorMap pasts_;
};

}  // namespace benday

#endif  // BENDAY_FRONTEND_DECODERS_GENERATOR_H_
