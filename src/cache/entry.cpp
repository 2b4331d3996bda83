#include "cache/entry.h"

#include <algorithm>
#include <bit>

#include "base/bytes.h"

namespace bloomgauge {
namespace {

size_t varint_size(uint64_t number) {
  return (static_cast<size_t>(std::bit_width(number | 1)) + 6) / 7;
}

char* put_varint(char* to, uint64_t number) {
  for (; number >= 0x80; number >>= 7) *to++ = static_cast<char>(number | 0x80);
  *to++ = static_cast<char>(number);
  return to;
}

/// `next(size)` yields the next bytes of a packed entry.
template <class Next>
Entry read_entry(Next next) {
  const auto varint = [&] {
    uint64_t number = 0;
    for (uint32_t shift = 0; shift < 35; shift += 7) {
      const auto byte = static_cast<uint8_t>(next(1).front());
      number |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) break;
    }
    return number;
  };
  const uint64_t key_field = varint();
  const uint64_t value_size = varint();
  Entry entry;
  if ((key_field & 1) != 0) entry.expires_at = load<Millis>(next(sizeof(Millis)).data());
  entry.key = next(key_field >> 1);
  entry.value = next(value_size);
  return entry;
}

}  // namespace

size_t Entry::packed_size() const {
  return varint_size(key.size() << 1) + varint_size(value.size()) +
         (expires_at != kNever ? sizeof(Millis) : 0) + key.size() + value.size();
}

void Entry::pack(char* to) const {
  const bool expires = expires_at != kNever;
  to = put_varint(put_varint(to, key.size() << 1 | (expires ? 1 : 0)), value.size());
  if (expires) store(std::exchange(to, to + sizeof(Millis)), expires_at);
  std::copy(value.begin(), value.end(), std::copy(key.begin(), key.end(), to));
}

Entry Entry::unpack(const char* from) {
  return read_entry(
      [&](size_t size) { return std::string_view(std::exchange(from, from + size), size); });
}

Entry Entry::take(std::string_view& bytes) {
  return read_entry([&](size_t size) {
    const std::string_view taken = Reader(bytes).get_raw(size);
    bytes.remove_prefix(size);
    return taken;
  });
}

}  // namespace bloomgauge
