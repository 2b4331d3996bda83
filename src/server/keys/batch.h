#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cache/cache.h"
#include "filter/filter.h"
#include "server/transport/allowance.h"

namespace bloomgauge {

/// The most working memory that one key of a batch takes, from its view and hash to its part of
/// the journal's record, the skip log's queue and the reply.
constexpr uint64_t kBytesPerKey = 112;

/// Throws unless `key` is within the limits. The error calls it `place`, with `number` unless 0.
void require_key(std::string_view key, std::string_view place, size_t number);
void require_value_size(uint64_t size);
/// What the refusal of a put adds, since a client might take the key for empty afterwards.
constexpr std::string_view kOldValueStays =
    "Nothing was stored, so the old value stays until it is invalidated";

/// curl -d strips a file's newlines, so under curl's default type a body without any is refused.
void refuse_joined_lines(std::string_view body, std::string_view content_type);
/// A body of lines, without a byte-order mark. Throws on the ways in which a file arrives as
/// something other than its lines.
std::string_view lines_of(std::string_view body, std::string_view content_type);

/// The parsed text of a JSON body. Views of it stay valid until it is destroyed.
class JsonBody;

/// The keys of a request body: JSON or lines. They are views of the body or of this object.
class KeyBatch {
 public:
  /// `body` must be padded. `memory` is charged for all the work that the keys will cause.
  KeyBatch(std::string_view body, std::string_view content_type, Allowance& memory);

  Keys keys() const { return keys_; }

  // Each answers in the form that the request came in.
  std::string_view reply_type() const;
  /// `field` names the JSON array.
  std::string answers(std::string_view field, const Answers& answers) const;
  std::string unseen_keys(const Answers& seen) const;

 private:
  enum class Form { Lines, JsonText, JsonBase64 };

  bool read_plain_json(std::string_view text, Allowance& memory);
  void read_json(std::string_view text, Allowance& memory);

  Form form_ = Form::Lines;
  BatchVector<std::string_view> keys_;
  std::vector<uint32_t> blank_lines_;  // For each, the number of keys before it.
  std::shared_ptr<JsonBody> json_;
};

/// The entries of a cache's batch put.
class PutBatch {
 public:
  PutBatch(std::string_view body, Allowance& memory);

  std::span<const Put> puts() const { return puts_; }

 private:
  std::vector<Put> puts_;
  std::shared_ptr<JsonBody> json_;
};

}  // namespace bloomgauge
