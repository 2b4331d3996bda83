#include "storage/loader.h"

#include <fcntl.h>

#include "base/file.h"
#include "base/units.h"

namespace bloomgauge {
namespace {

void read_bookmark(Op op, Reader& in, Bookmark& bookmark) {
  if (op == Op::Bookmark) {
    bookmark.progress = in.get_text();
    bookmark.tallies = in.get_text();
    return;
  }
  // Version 1 has an incarnation, the settings, and the tallies without their count of periods.
  if (op != Op::Tallies) refuse_misplaced(op);
  in.get<uint64_t>();
  bookmark.settings = Settings::read(in);
  bookmark.tallies = std::string(in.get_rest()).append(sizeof(uint32_t), '\0');
}

}  // namespace

void Loader::feed(std::string_view bytes) {
  if (const size_t last = bytes.find_last_not_of('\0'); last != std::string_view::npos)
    last_written_ = fed_ + last + 1;
  fed_ += bytes.size();
  while (!bytes.empty() && !torn_) {
    if (partial_.empty()) {
      needed_ = take(bytes);
      if (needed_ <= bytes.size()) {
        bytes.remove_prefix(needed_);
        continue;
      }
    }
    const std::string_view more = bytes.substr(0, needed_ - partial_.size());
    charge_partial(more.size());
    partial_ += more;
    bytes.remove_prefix(more.size());
    if (partial_.size() == needed_ && (needed_ = take(partial_)) <= partial_.size()) {
      partial_.clear();
      partial_.shrink_to_fit();
      partial_memory_.settle(0);
    }
  }
}

void Loader::charge_partial(size_t more) {
  constexpr uint64_t kCopies = 2;  // The buffer is copied as it grows.
  const uint64_t limit = partial_memory_.budget().limit();
  const uint64_t for_others = limit / 8;
  if (needed_ * kCopies > limit - for_others) {
    throw Error(Fault::TooLarge, "a record of {} cannot fit in --max-request-memory ({})",
                format_size(needed_), format_size(limit));
  }
  if (!partial_memory_.try_grow(more * kCopies, for_others)) {
    throw Error(Fault::Unavailable,
                "other requests in flight are using --max-request-memory ({}); try again",
                format_size(limit));
  }
}

size_t Loader::take(std::string_view bytes) {
  if (offset_ == 0) {
    if (bytes.size() >= format::kHeaderBytes) {
      header_ = format::read_header(bytes);
      offset_ = format::kHeaderBytes;
    }
    return format::kHeaderBytes;
  }
  if (bytes.size() < format::kFrameBytes) return format::kFrameBytes;
  const auto size = format::record_size(bytes);
  const size_t framed = format::kFrameBytes + size.value_or(0);
  if (framed > bytes.size()) return framed;
  if (!size || !format::is_intact(bytes.substr(0, framed), offset_)) {
    tear("fails its checksum");
    return framed;
  }
  apply(bytes.substr(format::kFrameBytes, *size));
  offset_ += framed;
  if (complete_ && snapshot_bytes_ == 0) snapshot_bytes_ = offset_;
  return framed;
}

void Loader::apply(std::string_view record) {
  for (Reader in(record); !in.done();) {
    const auto op = in.get<Op>();
    expect_stored((op == Op::Define) == (!holder_ && !bookmark_),
                  "no definition at its start, or a second one");
    if (op == Op::Define) {
      define(Settings::read(in));
    } else if (op == Op::Complete) {
      complete_ = true;
    } else if (bookmark_) {
      read_bookmark(op, in, *bookmark_);
    } else if (op == Op::Runs && source_ == Source::Upload) {
      throw Error(Fault::Conflict,
                  "the data is a data file whose keys are in runs beside it; GET .../export gives "
                  "them all in one file");
    } else {
      holder_->replay(op, in);
    }
  }
}

void Loader::define(const Settings& settings) {
  if (!settings.shared) {
    holder_ = make_(settings);
  } else if (source_ == Source::DataFile) {
    bookmark_ = {settings};
  } else {
    throw Error(Fault::Conflict,
                "the data is only a sidecar's bookmark for a shared {0}; GET .../export gives the "
                "{0} itself",
                name_of(settings.type));
  }
}

/// Whether the data ends at a length that the file had while it grew. That is between two writes,
/// or within one at the end of a block, since the system lengthens a file block by block.
bool Loader::ends_as_a_live_copy() const {
  constexpr uint64_t kSmallestBlock = 512;
  return source_ == Source::DataFile && header_.is_live && complete_ &&
         (partial_.empty() || partial_.size() == format::kFirstWriteBytes ||
          fed_ % kSmallestBlock == 0);
}

void Loader::tear(std::string_view what) {
  const bool are_zeros_of_data_file = header_.synced != 0 && torn_bytes() == 0;
  if ((source_ == Source::Upload && !are_zeros_of_data_file) || !complete_ ||
      offset_ < header_.synced) {
    throw Error(Fault::Invalid, "the data's record at byte {} {}", offset_, what);
  }
  torn_ = true;
}

std::shared_ptr<Holder> Loader::finish() {
  if (offset_ == 0) format::read_header(partial_);
  if (torn_) tear("fails its checksum");  // More than zeros may have come since.
  if (!torn_ && (!partial_.empty() || !complete_ || offset_ < header_.synced) &&
      !ends_as_a_live_copy()) {
    tear("is cut short or missing, so the data is truncated");
  }
  if (holder_) holder_->finish_loading();
  return holder_;
}

std::shared_ptr<Holder> load_file(const std::string& path, Loader& loader) {
  const File file(path, O_RDONLY);
  std::vector<char> buffer(std::clamp<uint64_t>(file.size(), 1, 2 * kMiB));
  while (const size_t count = file.read(buffer)) loader.feed({buffer.data(), count});
  return loader.finish();
}

}  // namespace bloomgauge
