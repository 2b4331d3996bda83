#pragma once

#include <string>
#include <vector>

#include "catalog/catalog.h"

namespace bloomgauge {

/// The filters and caches that a config file asks for.
class Config {
 public:
  struct Entry {
    std::string name;
    Settings settings;
    std::vector<std::string> fields;  ///< Those that the file spells out.
  };

  /// Throws an Error that names the file, the entry and the field.
  explicit Config(const std::string& path);

  const std::vector<Entry>& entries() const { return entries_; }

  /// Creates what is missing. For what exists, patches the fields that changed since the file was
  /// last applied, which `memo_path` remembers unless it is empty; so a restart never undoes an
  /// operator's own change. The first time, those are the fields that the entry spells out. An
  /// entry that cannot be patched, or finds no room, is logged and shown in its status.
  void apply(Catalog& catalog, const std::string& memo_path) const;

 private:
  std::vector<Entry> entries_;
};

}  // namespace bloomgauge
