#include "server/gzip.h"

#include <zlib.h>

#include "base/finally.h"
#include "base/gunzip.h"
#include "server/transport/limits.h"
#include "server/transport/request.h"

namespace bloomgauge {
namespace {

constexpr int kGzipWindow = 15 + 16;

z_stream stream_over(std::string_view bytes) {
  return {.next_in = reinterpret_cast<const Bytef*>(bytes.data()),
          .avail_in = static_cast<uInt>(bytes.size())};
}

/// Lengthens `out` by `size`, and points the stream at the new part.
void give_room(z_stream& stream, std::string& out, size_t size) {
  out.resize(out.size() + size);
  stream.next_out = reinterpret_cast<Bytef*>(out.data() + out.size() - size);
  stream.avail_out = static_cast<uInt>(size);
}

}  // namespace

std::string gzip(std::string_view bytes) {
  z_stream stream = stream_over(bytes);
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, kGzipWindow, 8, Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  const Finally ending([&] { deflateEnd(&stream); });
  std::string out;
  do {
    give_room(stream, out, 64 * kKiB);
  } while (deflate(&stream, Z_FINISH) == Z_OK);
  out.resize(out.size() - stream.avail_out);
  return out;
}

std::string gunzip(std::string_view bytes, Allowance& memory) {
  constexpr size_t kStep = 64 * kKiB;
  Gunzip stream;
  std::string out;
  while (!stream.is_whole() || !bytes.empty()) {
    const size_t size_before = out.size();
    memory.charge(2 * kStep);
    const bool is_sound = stream.inflate(bytes, out, kStep);
    if (!is_sound || (out.size() - size_before < kStep && !stream.is_whole()))
      throw Error(Fault::Invalid, "the body is not whole gzip data, as Content-Encoding says");
    if (out.size() > limits::kBody) {
      throw Error(Fault::TooLarge,
                  "the body, uncompressed, is past the limit of {}; split the batch",
                  format_size(limits::kBody));
    }
  }
  out.reserve(out.size() + kBodyPadding);
  return out;
}

}  // namespace bloomgauge
