#pragma once

#include <algorithm>
#include <memory>
#include <string>

#include "catalog/holder.h"
#include "storage/format.h"

namespace bloomgauge {

/// Rebuilds a filter or cache from its bytes as they arrive. Each call throws an Error that names
/// what is wrong with them; no partly loaded one is ever returned.
class Loader {
 public:
  /// In a data file, a record that is torn beyond the synced length is a crash's normal trace,
  /// and ends the data. An upload must be whole, though it may be a data file that ends in zeros.
  enum class Source { DataFile, Upload };

  /// Makes the empty filter or cache that the data defines, or throws to refuse it.
  using Make = std::function<std::shared_ptr<Holder>(const Settings&)>;

  /// A record is buffered until it is whole, at the cost of `buffers`.
  Loader(Source source, Make make, Budget& buffers)
      : source_(source), make_(std::move(make)), partial_memory_(buffers) {}

  void feed(std::string_view bytes);
  /// Null if the data is only the bookmark of a shared filter or cache.
  std::shared_ptr<Holder> finish();
  const std::optional<Bookmark>& bookmark() const { return bookmark_; }

  /// Where the last good record ends, and where the snapshot before the journal does.
  uint64_t good_bytes() const { return offset_; }
  uint64_t snapshot_bytes() const { return snapshot_bytes_; }
  /// Whether anything follows that record, and how much before the zeros that end a busy file.
  bool has_tail() const { return fed_ > offset_; }
  uint64_t torn_bytes() const { return std::max(last_written_, offset_) - offset_; }
  /// What a copy of a live file lacks of the length that its header gives.
  uint64_t uncopied_bytes() const { return header_.synced - std::min(header_.synced, offset_); }

 private:
  /// Takes a header or record from the front of `bytes` and returns its size. If `bytes` is too
  /// short for it, takes nothing and returns the size needed.
  size_t take(std::string_view bytes);
  void charge_partial(size_t more);
  void apply(std::string_view record);
  void define(const Settings& settings);
  bool ends_as_a_live_copy() const;
  void tear(std::string_view what);

  Source source_;
  Make make_;
  std::shared_ptr<Holder> holder_;
  std::optional<Bookmark> bookmark_;
  std::string partial_;
  size_t needed_ = 0;
  Reservation partial_memory_;
  uint64_t fed_ = 0;
  uint64_t last_written_ = 0;  // Where the last byte that is not zero ends.
  uint64_t offset_ = 0;
  format::Header header_;
  uint64_t snapshot_bytes_ = 0;
  bool complete_ = false;
  bool torn_ = false;
};

/// Feeds it a whole file, and finishes.
std::shared_ptr<Holder> load_file(const std::string& path, Loader& loader);

}  // namespace bloomgauge
