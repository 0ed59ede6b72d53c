// The keys and meanings of the primitives that slide a window over an image.
//
// An image is [N, C, S...], with one to three spatial axes S. Each op has the
// attributes strides, dilations, pads_before and pads_after, with one element
// for each spatial axis. Along an axis, tap k of window o is at position
// o * stride + k * dilation - pad_before, and there are as many windows as fit
// into the padded image. With the flag channels_last, which all but
// window_argmax take, images are [N, S..., C] instead; filters stay as they
// are.

#ifndef BENDAY_OPS_CONVOLUTION_VOCABULARY_H_
#define BENDAY_OPS_CONVOLUTION_VOCABULARY_H_

#include "ops/vocabulary.h"  // IWYU pragma: export

namespace benday::op {

// conv(x: [N,C,S..], w: [M,C/G,K..]) groups=G -> y: [N,M,O..], on floats: the
// correlation of each group of channels, padded with zeros, with its filters.
inline constexpr Key kConv = "conv";

// conv_input_grad(dy, w) shape=[..] -> dx, and
// conv_filter_grad(x, dy) shape=[..] -> dw: the gradients of the conv that has
// the same attributes. `shape` is the result's. The first is also the
// transposed convolution.
inline constexpr Key kConvInputGrad = "conv_input_grad";
inline constexpr Key kConvFilterGrad = "conv_filter_grad";

// window_argmax(x) kernel=[..] -> i64[N,C,O..]: for each window, the row-major
// index in the whole of x of its first largest element. NaN wins, and padding
// never does. A window that holds only padding gives the size of x.
inline constexpr Key kWindowArgMax = "window_argmax";

// max_pool(x) kernel=[..], a composite on floats: the elements at those
// indices. max_pool_grad(x, dy) -> dx has the same attributes.
inline constexpr Key kMaxPool = "max_pool";
inline constexpr Key kMaxPoolGrad = "max_pool_grad";

}  // namespace benday::op

#endif  // BENDAY_OPS_CONVOLUTION_VOCABULARY_H_
