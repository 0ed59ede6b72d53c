// Values that plugins define and read, and that the core only carries.

#ifndef BENDAY_CORE_BASE_EXTENSIONS_H_
#define BENDAY_CORE_BASE_EXTENSIONS_H_

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace benday {

// A type that names itself: `static constexpr std::string_view kName`.
template <typename T>
concept Extension = requires { std::string_view(T::kName); };

// At most one value of each type. Copies are cheap.
class Extensions {
 public:
  Extensions() = default;
  template <Extension T>
  Extensions(T value) {  // NOLINT(*-explicit-*)
    Set(std::move(value));
  }

  template <Extension T>
  Extensions& Set(T value) {
    values_[std::string(T::kName)] =
        std::make_shared<const T>(std::move(value));
    return *this;
  }

  // Takes the values of the types that it has none of.
  void AddDefaults(const Extensions& defaults) {
    values_.insert(defaults.values_.begin(), defaults.values_.end());
  }

  // A default T if none has been set.
  template <Extension T>
  const T& Get() const {
    static const T* const kDefault = new T();
    const auto found = values_.find(T::kName);
    return found != values_.end() ? *static_cast<const T*>(found->second.get())
                                  : *kDefault;
  }

  // Over pairs that start with the name of a type.
  auto begin() const { return values_.begin(); }
  auto end() const { return values_.end(); }

 private:
  std::map<std::string, std::shared_ptr<const void>, std::less<>> values_;
};

}  // namespace benday

#endif  // BENDAY_CORE_BASE_EXTENSIONS_H_
