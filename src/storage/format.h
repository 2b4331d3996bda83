#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// The framing that data files, exports and skip-log segments share. See docs/format.md.
namespace bloomgauge::format {

constexpr uint32_t kVersion = 2;
constexpr size_t kHeaderBytes = 32;
constexpr size_t kFrameBytes = 16;
/// A data file's record is appended in one write up to this size, and the rest in a second.
constexpr size_t kFirstWriteBytes = 16384;

struct Header {
  /// The length that is known to be on disk: anything wrong below it is damage, not a crash. A
  /// stream, whose length is not known at its start, gives 0.
  uint64_t synced = 0;
  /// Whether a server was still appending. A copy that measured the file before it read the
  /// header may then be shorter than `synced`.
  bool is_live = false;
  /// Each version only adds to the one before, so all are read alike.
  uint32_t version = kVersion;
};

std::string header(uint64_t synced, bool is_live = false);
/// Whether `bytes` begins with the header of a stream, in any version that can be read.
bool starts_as_stream(std::string_view bytes);
/// Throws on foreign, newer or damaged data.
Header read_header(std::string_view bytes);

/// What stands before a record that begins at `offset`.
class Frame {
 public:
  Frame(std::string_view record, uint64_t offset);
  std::string_view bytes() const { return {bytes_.data(), bytes_.size()}; }
  /// Copies the frame to `place`, and then its record.
  void copy_with(std::string_view record, char* place) const {
    record.copy(place + bytes().copy(place, kFrameBytes), record.size());
  }

 private:
  std::array<char, kFrameBytes> bytes_;
};

/// The size of the record that a frame announces, or nothing if the frame is damaged.
std::optional<size_t> record_size(std::string_view frame);
/// Whether a frame and the record after it are as they were written at `offset`.
bool is_intact(std::string_view framed_record, uint64_t offset);

struct Records {
  std::vector<std::string_view> intact;
  /// Whether damage ended them. A record that is cut short by the end is only a crash's trace.
  bool is_damaged = false;
};
/// The records in a part of a stream that begins at `offset`: at its header, or else at a frame.
Records split_records(std::string_view bytes, uint64_t offset = 0);

}  // namespace bloomgauge::format
