#include "python/native/attributes.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

namespace benday::python {
namespace {

nb::list ToTexts(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(ToText(text));
  return list;
}

// Leaves out tensors and graphs.
}  // namespace

Attribute ToAttribute(const std::string& name, nb::handle value) {
  if (int64_t number = 0; nb::try_cast(value, number, false)) return number;
  if (double number = 0; nb::try_cast(value, number, false)) return number;
  if (std::string text; nb::try_cast(value, text)) return text;
  if (Ints numbers; nb::try_cast(value, numbers, false)) return numbers;
  if (std::vector<double> numbers; nb::try_cast(value, numbers)) return numbers;
  if (std::vector<std::string> texts; nb::try_cast(value, texts)) return texts;
  Check(Invalid("the attribute '", name, "' cannot be ",
                nb::repr(value).c_str()));
  return {};
}

nb::dict ToPlain(const Attributes& attrs) {
  nb::dict plain;
  for (const auto& [name, attribute] : attrs) {
    const nb::str key = ToText(name);
    std::visit(
        [&]<typename T>(const T& value) {
          if constexpr (std::is_same_v<T, std::string>) {
            plain[key] = ToText(value);
          } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
            plain[key] = ToTexts(value);
          } else if constexpr (!std::is_same_v<T, Tensor> &&
                               !std::is_same_v<
                                   T, std::shared_ptr<const ModelGraph>>) {
            plain[key] = value;
          }
        },
        attribute);
  }
  return plain;
}

}  // namespace benday::python
