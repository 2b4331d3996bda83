#pragma once

#include <memory>
#include <string>
#include <string_view>

struct z_stream_s;

namespace bloomgauge {

/// The first bytes of all gzip data.
constexpr std::string_view kGzipMagic = "\x1f\x8b";

/// Uncompresses gzip data piece by piece. Joined gzip files are one stream.
class Gunzip {
 public:
  Gunzip();
  Gunzip(const Gunzip&) = delete;
  Gunzip& operator=(const Gunzip&) = delete;
  ~Gunzip();

  /// Appends at most `most` bytes to `out`, and drops from `input` what it used. It appends fewer
  /// only when it needs more input. Returns false if the data is damaged.
  [[nodiscard]] bool inflate(std::string_view& input, std::string& out, size_t most);

  /// Whether the input so far ends where a gzip file does.
  bool is_whole() const { return is_whole_; }

 private:
  std::unique_ptr<z_stream_s> stream_;
  bool is_whole_ = false;
};

}  // namespace bloomgauge
