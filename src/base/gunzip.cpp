#include "base/gunzip.h"

#include <zlib.h>

#include <algorithm>
#include <climits>

namespace bloomgauge {

Gunzip::Gunzip() : stream_(std::make_unique<z_stream>()) {
  constexpr int kGzipWindow = 15 + 16;
  if (inflateInit2(stream_.get(), kGzipWindow) != Z_OK) throw std::bad_alloc();
}

Gunzip::~Gunzip() { inflateEnd(stream_.get()); }

bool Gunzip::inflate(std::string_view& input, std::string& out, size_t most) {
  z_stream& stream = *stream_;
  out.resize(out.size() + most);
  stream.next_out = reinterpret_cast<Bytef*>(out.data() + out.size() - most);
  stream.avail_out = static_cast<uInt>(most);
  int result = Z_OK;
  while ((result == Z_OK || is_whole_) && stream.avail_out != 0 && !(is_whole_ && input.empty())) {
    if (is_whole_) inflateReset(&stream);
    const auto offered = static_cast<uInt>(std::min<size_t>(input.size(), UINT_MAX));
    stream.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream.avail_in = offered;
    result = ::inflate(&stream, Z_NO_FLUSH);
    input.remove_prefix(offered - stream.avail_in);
    is_whole_ = result == Z_STREAM_END;
  }
  out.resize(out.size() - stream.avail_out);
  return result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR;
}

}  // namespace bloomgauge
