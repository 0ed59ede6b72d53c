#ifndef BENDAY_BACKENDS_CPU_SUBNORMALS_H_
#define BENDAY_BACKENDS_CPU_SUBNORMALS_H_

#include <xmmintrin.h>

namespace benday::cpu {

// The moments of a weight that gets no gradient decay into subnormal numbers
// and stay there, and some processors take a hundred cycles over each. No
// weight can feel the difference from zero.
class SubnormalsAreZero {
 public:
  SubnormalsAreZero() { _mm_setcsr(previous_ | kFlushAndTreatAsZero); }
  SubnormalsAreZero(const SubnormalsAreZero&) = delete;
  SubnormalsAreZero& operator=(const SubnormalsAreZero&) = delete;
  // The flags of exceptions stay as they are, since raising one anew is slow.
  ~SubnormalsAreZero() {
    _mm_setcsr(_mm_getcsr() & (previous_ | ~kFlushAndTreatAsZero));
  }

 private:
  static constexpr unsigned kFlushAndTreatAsZero = 0x8040;

  unsigned previous_ = _mm_getcsr();
};

}  // namespace benday::cpu

#endif  // BENDAY_BACKENDS_CPU_SUBNORMALS_H_
