#include "core/plugin/internal/library_file.h"

#include <elf.h>

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/file.h"

namespace benday {
namespace {

absl::Status CheckRange(const InputFile& file, uint64_t offset,
                        uint64_t bytes) {
  const uint64_t size = file.size();
  if (offset <= size && bytes <= size - offset) return absl::OkStatus();
  return Invalid("the library is cut short or damaged; copy or build it again");
}

template <typename T>
absl::StatusOr<std::vector<T>> ReadArray(const InputFile& file, uint64_t offset,
                                         uint64_t count) {
  ABSL_RETURN_IF_ERROR(CheckRange(file, offset, count * sizeof(T)));
  std::vector<T> items(count);
  ABSL_RETURN_IF_ERROR(file.Read(offset, count * sizeof(T), items.data()));
  return items;
}

absl::StatusOr<std::string> ReadSection(const InputFile& file,
                                        const Elf64_Shdr& section) {
  ABSL_ASSIGN_OR_RETURN(
      const auto bytes,
      ReadArray<char>(file, section.sh_offset, section.sh_size));
  return std::string(bytes.begin(), bytes.end());
}

absl::StatusOr<Elf64_Ehdr> ReadHeader(const InputFile& file) {
  Elf64_Ehdr header;
  if (!file.Read(0, sizeof(header), &header).ok() ||
      std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_type != ET_DYN) {
    return Invalid("the file is not a 64-bit shared library");
  }
  ABSL_ASSIGN_OR_RETURN(
      const auto segments,
      ReadArray<Elf64_Phdr>(file, header.e_phoff, header.e_phnum));
  for (const Elf64_Phdr& segment : segments) {
    ABSL_RETURN_IF_ERROR(CheckRange(file, segment.p_offset, segment.p_filesz));
  }
  return header;
}

absl::StatusOr<bool> DefinesPlugin(const InputFile& file,
                                   const std::vector<Elf64_Shdr>& sections) {
  int found = 0;
  for (const Elf64_Shdr& table : sections) {
    if (table.sh_type != SHT_DYNSYM || table.sh_link >= sections.size()) {
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(const std::string names,
                          ReadSection(file, sections[table.sh_link]));
    ABSL_ASSIGN_OR_RETURN(
        const auto symbols,
        ReadArray<Elf64_Sym>(file, table.sh_offset,
                             table.sh_size / sizeof(Elf64_Sym)));
    for (const Elf64_Sym& symbol : symbols) {
      if (symbol.st_shndx == SHN_UNDEF || symbol.st_name >= names.size()) {
        continue;
      }
      const std::string_view name = names.c_str() + symbol.st_name;
      found += name == kEntrySymbol || name == kFingerprintSymbol;
    }
  }
  return found == 2;
}

// The first C string of the form of BENDAY_FINGERPRINT.
std::optional<std::string> FindFingerprint(const std::string& constants) {
  constexpr std::string_view kStart = "interface ";
  for (size_t at = constants.find(kStart); at != std::string::npos;
       at = constants.find(kStart, at + 1)) {
    const std::string_view text = constants.c_str() + at;
    const size_t end =
        text.find_first_not_of("0123456789abcdef", kStart.size());
    if (end != text.npos && text.substr(end).starts_with(", compiler ")) {
      return std::string(text);
    }
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<LibraryFile> ReadLibraryFile(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
  ABSL_ASSIGN_OR_RETURN(const Elf64_Ehdr header, ReadHeader(file));
  ABSL_ASSIGN_OR_RETURN(
      const auto sections,
      ReadArray<Elf64_Shdr>(file, header.e_shoff, header.e_shnum));
  // Stripped of its table of sections, it has to be opened to tell.
  if (sections.empty()) return LibraryFile{.is_plugin = true};

  LibraryFile library;
  ABSL_ASSIGN_OR_RETURN(library.is_plugin, DefinesPlugin(file, sections));
  for (const Elf64_Shdr& section : sections) {
    const bool is_constant =
        section.sh_type == SHT_PROGBITS &&
        (section.sh_flags & (SHF_ALLOC | SHF_WRITE | SHF_EXECINSTR)) ==
            SHF_ALLOC;
    if (!library.is_plugin || library.fingerprint || !is_constant) continue;
    ABSL_ASSIGN_OR_RETURN(const std::string constants,
                          ReadSection(file, section));
    library.fingerprint = FindFingerprint(constants);
  }
  return library;
}

}  // namespace benday
