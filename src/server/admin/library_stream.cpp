#include "server/admin/library_stream.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace bloomgauge {
namespace {

/// Whether the library may see a header line.
bool is_passed_on(std::string_view line) {
  // The transport has framed and decoded the body, and keeps the connection. Given the rest, the
  // library would parse a body as a form, run a regular expression on Range, compress with Brotli
  // at its slowest, or refuse a request over a header that no route reads.
  constexpr std::array<std::string_view, 10> kKeptBack{"Content-Length",   "Transfer-Encoding",
                                                       "Content-Encoding", "Expect",
                                                       "Connection",       "Content-Type",
                                                       "Accept-Encoding",  "Range",
                                                       "Accept",           "Upgrade"};
  const std::string_view name = line.substr(0, line.find(':'));
  return line.size() + 2 < CPPHTTPLIB_HEADER_MAX_LENGTH &&
         std::none_of(kKeptBack.begin(), kKeptBack.end(),
                      [name](std::string_view kept) { return equals_ignoring_case(name, kept); });
}

}  // namespace

LibraryStream::LibraryStream(Call& call)
    : call_(call),
      is_chunked_(call.is_transfer() && call.route().method != "GET"),
      data_(call.request.body),
      has_chunks_left_(is_chunked_) {
  // The library decodes a path before it routes. Giving it the one that Api matched, with a name
  // that is known to be valid, means that the two cannot disagree on the route.
  const Head& head = call.request.head;
  text_ = fmt::format("{} {} HTTP/1.{}\r\n", head.method,
                      fmt::format(fmt::runtime(call.route().pattern), fmt::arg("name", call.name)),
                      head.is_http_1_0 ? 0 : 1);
  for (std::string_view lines = head.header_lines; !lines.empty();) {
    const std::string_view line = take_line(lines);
    if (!line.empty() && is_passed_on(line)) text_.append(line).append("\r\n");
  }
  text_ += is_chunked_ ? "Transfer-Encoding: chunked\r\n\r\n"
                       : fmt::format("Content-Length: {}\r\n\r\n", data_.size());
  framing_ = text_;
}

/// Frames the next part of an upload as a chunk, whichever way the client framed it. The chunk's
/// ending is ready at once, because newer versions read it before they hand the data on.
void LibraryStream::fetch_chunk() {
  data_ = call_.request.stream.read_body();
  has_chunks_left_ = !data_.empty();
  framing_ = text_ = fmt::format("{:x}\r\n", data_.size());
  ending_ = "\r\n";
}

ssize_t LibraryStream::read(char* to, size_t size) {
  if (framing_.empty() && data_.empty() && ending_.empty() && has_chunks_left_) fetch_chunk();
  for (std::string_view* part : {&framing_, &data_, &ending_}) {
    if (part->empty()) continue;
    const size_t count = part->copy(to, size);
    part->remove_prefix(count);
    return static_cast<ssize_t>(count);
  }
  return 0;
}

ssize_t LibraryStream::write(const char* from, size_t size) {
  has_chunks_left_ = false;  // The transport drops what is left of a refused upload.
  if (!call_.is_transfer()) {
    call_.request.response.append(from, size);
  } else if (!call_.request.stream.write({from, size})) {
    return -1;
  }
  return static_cast<ssize_t>(size);
}

}  // namespace bloomgauge
