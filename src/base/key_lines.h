#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/gunzip.h"
#include "base/huge_pages.h"
#include "base/units.h"

/// The one reader of "one key a line", for request bodies, files and pipes. A line ends in LF or
/// CRLF, and every other byte of it is the key. Errors call the input `subject`.
namespace bloomgauge {

constexpr uint64_t kLongestKey = 64 * kKiB;

struct KeyLines {
  /// The lines that were read. The keys are views of it.
  std::string_view text;
  BatchVector<std::string_view> keys;
  /// For each blank line, the number of keys before it.
  std::vector<uint32_t> blank_lines;

  size_t line_count() const { return keys.size() + blank_lines.size(); }
};

/// Reads an input that is all there. `before_allocating` is told the most lines that it can have.
KeyLines read_key_lines(std::string_view input, std::string_view subject,
                        const std::function<void(size_t)>& before_allocating);

/// For lines that are not keys: `input` without its byte-order mark. Like the readers, it throws
/// if that is compressed, UTF-16 or binary, or if its lines end in CR alone.
std::string_view text_lines(std::string_view input, std::string_view subject);

/// Throws if `input` is compressed, UTF-16 or binary.
void require_text(std::string_view input, std::string_view subject);

/// Whether `text` is, or is the start of, a JSON document that nobody would mean as lines: one
/// array, one object with `keys` or `keys_base64`, or a value that spans lines. JSON Lines are not.
bool is_json_document(std::string_view text);

/// Reads an input of any length, plain or gzipped, in bounded memory. After each `feed`, and after
/// `finish`, call `next` until it returns nothing.
class KeyLineStream {
 public:
  /// The most in one piece: enough to hide a round trip, yet little enough for the least request
  /// memory of a server, and to hold a filter's lock for only a few milliseconds.
  static constexpr size_t kPieceBytes = kMiB;
  static constexpr size_t kPieceLines = 65536;

  enum class Wait { ForFullPiece, ForOneLine };

  /// OnlyKeys is what a server takes. With AnyText, each line is among the `keys` even if it is
  /// blank or longer than a piece, and the input may be a JSON document.
  enum class Content { OnlyKeys, AnyText };

  explicit KeyLineStream(std::string subject, Content content = Content::OnlyKeys)
      : subject_(std::move(subject)), content_(content) {}

  void feed(std::string_view bytes);
  void finish() { has_ended_ = true; }

  /// The next lines, each with its LF, which stay valid until it is called again. A line that
  /// cannot be a key throws, once all before it have been returned. So does a JSON document, and
  /// gzip data that is damaged or cut short.
  std::optional<KeyLines> next(Wait wait = Wait::ForFullPiece);

  const std::string& subject() const { return subject_; }
  bool has_ended() const { return has_ended_; }
  bool is_gzipped() const { return gunzip_.has_value(); }
  /// Whether a byte-order mark was dropped from the start.
  bool had_bom() const { return had_bom_; }

 private:
  bool decode();
  bool check_start(bool must_decide);

  std::string subject_;
  Content content_;
  std::string input_;  // Fed, and not yet in `text_`.
  std::optional<Gunzip> gunzip_;
  std::string text_;
  size_t returned_bytes_ = 0;  // Of `text_`, in the last piece.
  /// Of a line that is longer than a piece, how much is in `text_` and known to hold no LF.
  size_t long_line_bytes_ = 0;
  uint64_t returned_lines_ = 0;
  bool has_started_ = false;
  bool had_bom_ = false;
  bool knows_encoding_ = false;
  bool has_ended_ = false;
};

}  // namespace bloomgauge
