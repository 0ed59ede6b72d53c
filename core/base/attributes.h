// The attributes of a node, in a Model or in the IR.

#ifndef BENDAY_CORE_BASE_ATTRIBUTES_H_
#define BENDAY_CORE_BASE_ATTRIBUTES_H_

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "core/base/tensor.h"
#include "core/base/tensor_type.h"

namespace benday {

struct ModelGraph;

// The alternatives are in the order of AttributeKind.
using Attribute = std::variant<int64_t, double, std::string, Ints,
                               std::vector<double>, std::vector<std::string>,
                               Tensor, std::shared_ptr<const ModelGraph>>;

enum class AttributeKind : uint8_t {
  kInt,
  kFloat,
  kString,
  kInts,
  kFloats,
  kStrings,
  kTensor,
  kGraph,
};

inline AttributeKind KindOf(const Attribute& attribute) {
  return static_cast<AttributeKind>(attribute.index());
}

// "int", "float", "string", "ints", "floats", "strings", "tensor" or "graph".
std::string_view AttributeKindName(AttributeKind kind);

// A small map from name to attribute, sorted by name.
//
// The getters cannot fail: an attribute that is absent or of another kind gives
// the fallback. A Builder checks names and kinds against the op's definition
// before any rule sees them.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes();
  Attributes(std::initializer_list<Entry> entries);
  Attributes(const Attributes&);
  Attributes(Attributes&&) noexcept;
  Attributes& operator=(const Attributes&);
  Attributes& operator=(Attributes&&) noexcept;
  ~Attributes();

  Attributes& Set(std::string_view name, Attribute value);
  void Erase(std::string_view name);

  const Attribute* Find(std::string_view name) const;
  bool Has(std::string_view name) const { return Find(name) != nullptr; }

  int64_t GetInt(std::string_view name, int64_t fallback = 0) const;
  bool GetBool(std::string_view name, bool fallback = false) const;
  double GetFloat(std::string_view name, double fallback = 0) const;
  std::string GetString(std::string_view name,
                        std::string_view fallback = "") const;
  Ints GetInts(std::string_view name, const Ints& fallback = {}) const;
  std::vector<double> GetFloats(std::string_view name) const;
  std::vector<std::string> GetStrings(std::string_view name) const;
  const Tensor* GetTensor(std::string_view name) const;
  const ModelGraph* GetGraph(std::string_view name) const;

  // A string attribute that holds a DTypeName().
  DType GetDType(std::string_view name, DType fallback = DType::kF32) const;

  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  bool empty() const { return entries_.empty(); }

  bool operator==(const Attributes& other) const;

 private:
  template <typename T>
  const T* FindAs(std::string_view name) const;

  std::vector<Entry> entries_;
};

}  // namespace benday

#endif  // BENDAY_CORE_BASE_ATTRIBUTES_H_
