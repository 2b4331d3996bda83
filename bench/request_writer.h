#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace bloomgauge::bench {

/// The text of a request in any protocol: the head, an item for each key, and the tail.
struct Form {
  std::string head;  ///< `{length}` stands for the size of what follows its blank line.
  std::string item;  ///< `{key}` stands for the key, and before it `{size}` for the key's size.
  std::string separator;
  std::string tail;
};

/// Writes requests at the cost of one store a key, or a few copies if there are many stems. Key
/// number i is line i of `stems`, counted round and round, and then, if `numbered`, eight
/// characters that spell i.
class RequestWriter {
 public:
  RequestWriter(Form form, std::string_view stems, bool numbered);

  /// Valid until the next call, which must have as many keys.
  std::string_view write(std::span<const uint64_t> keys);

 private:
  void lay_out(std::span<const uint64_t> keys);
  void renumber(std::span<const uint64_t> keys);

  Form form_;
  bool numbered_;
  std::string openings_;          // For each stem, its item up to the end of the stem.
  std::vector<uint32_t> starts_;  // Of each opening, and then the end of the last.
  std::string closing_;           // The rest of an item, and the separator.
  size_t longest_opening_ = 0;
  size_t length_at_;
  size_t body_at_;
  std::string request_;
  size_t size_ = 0;  // Of the request, which is 0 until there is one.
};

}  // namespace bloomgauge::bench
