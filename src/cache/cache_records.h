#pragma once

#include <vector>

#include "cache/entry.h"
#include "cache/guard.h"

/// The stored form of a cache's operations, which docs/format.md describes. Each writer begins with
/// the operation's code, and each reader starts after it and returns views of its bytes.
namespace bloomgauge {

void write_guard(Writer& out, const Guard& guard);
/// Returns the guard's id and size.
std::pair<uint64_t, Guard::Size> read_guard(Reader& in, Kind kind);

void write_entries(Writer& out, std::span<const Entry> entries);
/// The same without the code.
void write_packed(Writer& out, std::span<const Entry> entries);
std::vector<Entry> read_entries(Reader& in);

/// Writes nothing if there are no keys.
void write_erasures(Writer& out, Keys keys);
/// The same without the code, and for no keys too.
void write_key_list(Writer& out, Keys keys);
std::vector<std::string_view> read_erasures(Reader& in);

}  // namespace bloomgauge
