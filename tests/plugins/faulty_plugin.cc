// Plugins that must be refused, one for each macro that BUILD defines. Each
// first adds an op that is sound.

#include <cstdlib>
#include <stdexcept>

#include "core/plugin/plugin.h"

#if defined(OTHER_INTERFACE) || defined(OTHER_TOOLCHAIN)
#undef BENDAY_FINGERPRINT
#ifdef OTHER_INTERFACE
#define BENDAY_FINGERPRINT "interface 0, compiler " __VERSION__
#else
#define BENDAY_FINGERPRINT "interface 2, compiler 9.1.0, abseil 20200225"
#endif

// None of such a library's code may run.
__attribute__((constructor)) void EndTheProcess() { std::abort(); }
#endif

void FunctionOfAnotherVersion();

BENDAY_PLUGIN(registry) {
  const auto identity = [](benday::Builder&, const benday::Node& node) {
    return node.input();
  };
  registry.AddOp({.key = "test.Sound", .decompose = identity});
#if defined(UNDEFINED_SYMBOL) || defined(OTHER_TOOLCHAIN)
  FunctionOfAnotherVersion();
#elif defined(DUPLICATE)
  registry.AddOp({.key = "onnx.Relu", .decompose = identity});
#elif defined(THROWS)
  throw std::runtime_error("no licence file");
#elif defined(THROWS_A_NUMBER)
  throw 1;
#endif
}
