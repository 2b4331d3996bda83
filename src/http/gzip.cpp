#include "http/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include "base/finally.h"
#include "http/limits.h"
#include "http/service.h"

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
  z_stream stream = stream_over(bytes);
  if (inflateInit2(&stream, kGzipWindow) != Z_OK) throw std::bad_alloc();
  const Finally ending([&] { inflateEnd(&stream); });
  std::string out;
  for (int result = Z_OK; result != Z_STREAM_END || stream.avail_in != 0;) {
    if (result == Z_STREAM_END) inflateReset(&stream);  // Joined gzip files are one stream.
    if (stream.avail_out == 0) {
      memory.charge(2 * kStep);
      give_room(stream, out, kStep);
    }
    result = inflate(&stream, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END) {
      throw Error(Fault::Invalid, "the body is not whole gzip data, as Content-Encoding says");
    }
    if (out.size() - stream.avail_out > limits::kBody) {
      throw Error(Fault::TooLarge,
                  "the body, uncompressed, is past the limit of {}; split the batch",
                  format_size(limits::kBody));
    }
  }
  out.resize(out.size() - stream.avail_out);
  out.reserve(out.size() + kBodyPadding);
  return out;
}

}  // namespace bloomgauge
