#include "exact/run.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <thread>

#include "base/units.h"
#include "table/pipeline.h"

namespace bloomgauge::exact {
namespace {

constexpr size_t kBlockBytes = 256;
constexpr size_t kSlotBytes = 14;
constexpr size_t kBlockSlots = 18;
constexpr size_t kChecksumAt = kBlockSlots * kSlotBytes;
/// A guard of this size lets through about one absent key in 800.
constexpr uint64_t kGuardBitsPerEntry = 15;
constexpr uint64_t kReadAhead = kMiB;
constexpr uint64_t kLargeRun = 10'000'000;

/// Lets other threads have the core each millisecond. Left to itself, the system would let a few
/// writers of runs keep a request waiting for tens of milliseconds.
class Courtesy {
 public:
  void yield_if_due() {
    if (std::chrono::steady_clock::now() - last_ < std::chrono::milliseconds(1)) return;
    std::this_thread::sleep_for(std::chrono::microseconds(20));
    last_ = std::chrono::steady_clock::now();
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

/// At most 85 slots in 100 are used.
uint64_t run_homes_for(uint64_t entries) { return entries * 100 / 85 + 1; }

/// With room for the entries that lie past the last home. See OrderedTable::bytes_for.
uint64_t most_block_bytes(uint64_t entries) {
  return ((run_homes_for(entries) + std::min<uint64_t>(entries, 2048)) / kBlockSlots + 1) *
         kBlockBytes;
}

uint64_t guard_bits_for(uint64_t entries) {
  return (entries * kGuardBitsPerEntry / kBlockBits + 1) * kBlockBits;
}

Entry load_slot(const char* block, size_t slot) {
  const char* const at = block + slot * kSlotBytes;
  return {load<uint64_t>(at), load<uint64_t>(at + 8) & kTagBits};
}

/// This also clears the two bytes after the slot, so slots must be stored in order.
void store_slot(char* block, size_t slot, Entry entry) { store(block + slot * kSlotBytes, entry); }

}  // namespace

class Run::BlockReading final : public Reading {
 public:
  BlockReading(const Run& run, uint64_t first, uint64_t last)
      : run_(run), first_(first), last_(last), next_(run.home_of(first) / kBlockSlots) {}

  Entries next() override {
    const Mapping::Access access;
    size_t count = 0;
    for (; count + kBlockSlots <= entries_.size() && next_ < run_.sizes_.blocks; ++next_) {
      read_ahead();
      const char* const block = run_.checked_block(next_);
      uint64_t highest = 0;
      for (size_t slot = 0; slot < kBlockSlots; ++slot) {
        const Entry entry = entries_[count] = load_slot(block, slot);
        count += !is_empty(entry) && place_of(entry) - first_ <= last_ - first_ ? 1 : 0;
        highest = std::max(highest, place_of(entry));
      }
      if (highest > last_) next_ = run_.sizes_.blocks;
    }
    return std::span(entries_).first(count);
  }

 private:
  void read_ahead() {
    if (!run_.mapping_ || next_ * kBlockBytes + kReadAhead < requested_) return;
    const uint64_t from = std::max(requested_, next_ * kBlockBytes);
    run_.mapping_->request(from, kReadAhead);
    requested_ = from + kReadAhead;
  }

  const Run& run_;
  uint64_t first_;
  uint64_t last_;
  uint64_t next_;
  uint64_t requested_ = 0;
  std::array<Entry, 512> entries_;
};

uint64_t Run::memory_for(uint64_t entries, const Spill& spill) {
  return guard_bits_for(entries) / 8 + (spill.has_disk() ? 0 : most_block_bytes(entries));
}

Run::Run(std::shared_ptr<RunFile> file, Reading& source, uint64_t most_entries, const Spill& spill)
    : file_(std::move(file)),
      sizes_{.homes = run_homes_for(most_entries), .guard_bits = guard_bits_for(most_entries)},
      guard_(sizes_.guard_bits) {
  uint64_t size = 0;
  if (!spill.has_disk()) {
    in_memory_ = Pages(most_block_bytes(most_entries));
    write_blocks(source, [&](std::string_view bytes) {
      size += bytes.copy(in_memory_.data() + size, in_memory_.size() - size);
    });
    blocks_ = in_memory_.data();
    return;
  }
  const File out = spill.create(*file_);
  const auto append = [&](std::string_view bytes) {
    out.write_at(size, bytes);
    // The next snapshot must sync this run, and the journal grows meanwhile, so start early.
    if (most_entries >= kLargeRun) out.write_back(size, bytes.size());
    size += bytes.size();
  };
  try {
    write_blocks(source, append);
    write_guard(append);
  } catch (...) {
    out.truncate(0);  // On a full disk, the journal needs the space.
    throw;
  }
  blocks_ = mapping_.emplace(out).bytes().data();
  file_->set_size(size);
}

void Run::write_blocks(Reading& source, const std::function<void(std::string_view)>& append) {
  // Writes of this size let the system cache the file in huge pages, which makes lookups faster.
  constexpr size_t kBlocksAtOnce = 2 * kMiB / kBlockBytes;
  constexpr size_t kSlotsAtOnce = kBlocksAtOnce * kBlockSlots;
  std::string buffer(std::min<size_t>(kBlocksAtOnce * kBlockBytes, most_block_bytes(sizes_.homes)),
                     0);
  const auto write_out = [&](size_t blocks) {
    for (size_t index = 0; index < blocks; ++index) {
      char* const block = &buffer[index * kBlockBytes];
      store(block + kChecksumAt, checksum_of(block, sizes_.blocks++));
    }
    append(std::string_view(buffer).substr(0, blocks * kBlockBytes));
    std::fill(buffer.begin(), buffer.end(), 0);
  };
  uint64_t start = 0;  // The slot that the buffer begins with.
  uint64_t free = 0;
  Courtesy courtesy;
  for (Entries entries; !(entries = source.next()).empty();) {
    guard_->add(entries);
    courtesy.yield_if_due();
    sizes_.entries += entries.size();
    for (const Entry entry : entries) {
      free = std::max(free, home_of(place_of(entry)));
      for (; free - start >= kSlotsAtOnce; start += kSlotsAtOnce) write_out(kBlocksAtOnce);
      const auto slot = static_cast<uint32_t>(free++ - start);
      store_slot(&buffer[slot / kBlockSlots * kBlockBytes], slot % kBlockSlots, entry);
      sizes_.removed += entry.high & kRemoved;
    }
  }
  const uint64_t blocks = (std::max(free, sizes_.homes) + kBlockSlots - 1) / kBlockSlots;
  while (sizes_.blocks < blocks)
    write_out(std::min<uint64_t>(kBlocksAtOnce, blocks - sizes_.blocks));
  guard_->recount();
}

void Run::write_guard(const std::function<void(std::string_view)>& append) const {
  const auto append_checked = [&](Writer& part) {
    part.put(checksum(part.bytes(), file_->id()));
    append(part.bytes());
    part.clear();
  };
  Writer part;
  for (uint64_t cursor = 0; cursor != Table::kSaved; append_checked(part))
    cursor = guard_->save(cursor, part);
  part.put(sizes_.entries, sizes_.removed, sizes_.homes, sizes_.blocks, sizes_.guard_bits);
  append_checked(part);
}

Run::Run(std::shared_ptr<RunFile> file) : file_(std::move(file)) {
  constexpr size_t kFooterBytes = sizeof(Sizes) + sizeof(uint64_t);
  const File in(file_->path(), O_RDONLY);
  if (in.size() < kBlockBytes + kFooterBytes) refuse("is cut short");
  const std::string_view bytes = mapping_.emplace(in).bytes();
  const Mapping::Access access;
  const std::string_view footer = bytes.substr(bytes.size() - kFooterBytes);
  if (checksum(footer.substr(0, sizeof(Sizes)), file_->id()) !=
      load<uint64_t>(&footer[sizeof(Sizes)]))
    refuse("is cut short, or its end is damaged");
  sizes_ = load<Sizes>(footer.data());
  const uint64_t room = bytes.size() - kFooterBytes;
  if (sizes_.blocks > room / kBlockBytes || sizes_.homes > sizes_.blocks * kBlockSlots ||
      sizes_.guard_bits / 8 > room || sizes_.guard_bits == 0 || sizes_.guard_bits % kBlockBits != 0)
    refuse("has the wrong length");
  blocks_ = bytes.data();
  guard_.emplace(sizes_.guard_bits);
  load_guard(bytes.substr(0, room).substr(sizes_.blocks * kBlockBytes));
  guard_->recount();
  mapping_->release();
  file_->set_size(bytes.size());
}

void Run::load_guard(std::string_view stored) {
  constexpr size_t kPieceHead = sizeof(uint64_t) + sizeof(uint32_t);
  uint64_t loaded = 0;
  for (uint64_t requested = 0, at = 0; at < stored.size();) {
    for (; requested < at + 16 * kReadAhead; requested += kReadAhead)
      mapping_->request(sizes_.blocks * kBlockBytes + requested, kReadAhead);
    const std::string_view rest = stored.substr(at);
    const size_t size =
        rest.size() < kPieceHead ? rest.size() : kPieceHead + load<uint32_t>(&rest[8]);
    if (size + sizeof(uint64_t) > rest.size() ||
        checksum(rest.substr(0, size), file_->id()) != load<uint64_t>(&rest[size]))
      refuse("has a damaged guard");
    Reader piece(rest.substr(0, size));
    guard_->load(piece);
    loaded += size - kPieceHead;
    at += size + sizeof(uint64_t);
  }
  if (loaded != guard_->bytes()) refuse("has the wrong length");
}

void Run::refuse(std::string_view what) const {
  throw DiskFailure(Error(Fault::Unavailable, "the run {} {}", file_->path(), what));
}

uint32_t Run::checksum_of(const char* block, uint64_t index) const {
  // It is never zero, so a block that reads as zeros always fails.
  return static_cast<uint32_t>(checksum({block, kChecksumAt}) ^ scramble(file_->id() + index)) | 1;
}

const char* Run::checked_block(uint64_t index) const {
  const char* const block = blocks_ + index * kBlockBytes;
  if (mapping_ && checksum_of(block, index) != load<uint32_t>(block + kChecksumAt))
    refuse(fmt::format("is damaged at byte {}", index * kBlockBytes));
  return block;
}

Finding Run::look_up(Entry entry, uint64_t slot) const {
  for (uint64_t index = slot / kBlockSlots; index < sizes_.blocks; ++index, slot = 0) {
    const char* const block = checked_block(index);
    for (slot %= kBlockSlots; slot < kBlockSlots; ++slot) {
      const Entry stored = load_slot(block, slot);
      if (rank_of(stored) - 1 < rank_of(entry) - 1) continue;
      return rank_of(stored) == rank_of(entry) ? finding_of(stored) : kUnknown;
    }
  }
  return kUnknown;
}

void Run::find(Entries entries, Marks findings, Marks was_read) const {
  constexpr uint8_t kPassed = 0xff;
  guard_->find(entries, findings, kPassed);
  std::array<uint16_t, kStep> passed;
  size_t count = 0;
  for (size_t i = 0; i < entries.size(); ++i) {
    passed[count] = static_cast<uint16_t>(i);
    count += findings[i] == kPassed ? 1 : 0;
  }
  const auto home_at = [&](size_t j) { return home_of(place_of(entries[passed[j]])); };
  const auto fetch = [&](size_t j) {
    const char* const block = blocks_ + home_at(j) / kBlockSlots * kBlockBytes;
    for (size_t line = 0; line < kBlockBytes; line += 64) prefetch_line(block + line);
  };
  constexpr size_t kAhead = 12;
  const Mapping::Access access;
  for (size_t j = 0; j < std::min(kAhead, count); ++j) fetch(j);
  for (size_t j = 0; j < count; ++j) {
    if (j + kAhead < count) fetch(j + kAhead);
    findings[passed[j]] = look_up(entries[passed[j]], home_at(j));
    was_read[passed[j]] = 1;
  }
}

std::unique_ptr<Reading> Run::read(uint64_t first, uint64_t last) const {
  return std::make_unique<BlockReading>(*this, first, last);
}

bool Run::is_cached(uint64_t place) const {
  return !mapping_ || mapping_->is_cached(home_of(place) / kBlockSlots * kBlockBytes);
}

void Run::request(Entries entries, std::vector<const char*>& blocks) const {
  if (!mapping_) return;
  std::vector<uint8_t> passed(entries.size());
  guard_->find(entries, passed, 1);
  for (size_t i = 0; i < entries.size(); ++i) {
    if (passed[i] == 0) continue;
    const uint64_t offset = home_of(place_of(entries[i])) / kBlockSlots * kBlockBytes;
    mapping_->request(offset, 2 * kBlockBytes);  // An entry may lie in the block after its home.
    blocks.push_back(blocks_ + offset);
  }
}

void Run::release_pages() const {
  if (mapping_) mapping_->release();
}

}  // namespace bloomgauge::exact
