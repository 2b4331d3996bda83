#pragma once

#include <httplib.h>

#include "server/call.h"

namespace bloomgauge {

/// A call as the stream of bytes that cpp-httplib reads its request from and writes its response
/// to.
///
/// The request is the client's own, less what the transport has dealt with and the library would
/// get wrong. Only a transfer touches the socket; any other call is read from and written to
/// memory.
class LibraryStream final : public httplib::Stream {
 public:
  explicit LibraryStream(Call& call);

  ssize_t read(char* to, size_t size) override;
  ssize_t write(const char* from, size_t size) override;
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  socket_t socket() const override { return 0; }
  bool is_readable() const override { return true; }

  // Each version of the library has a different few of these, so none is marked `override`.
  // NOLINTBEGIN(modernize-use-override,readability-convert-member-functions-to-static)
#pragma GCC diagnostic push
#ifdef __clang__
#pragma GCC diagnostic ignored "-Winconsistent-missing-override"
#endif
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
  bool is_writable() const { return true; }
  bool wait_readable() const { return true; }
  bool wait_writable() const { return true; }
  time_t duration() const { return 0; }
#pragma GCC diagnostic pop
  // NOLINTEND(modernize-use-override,readability-convert-member-functions-to-static)

 private:
  void fetch_chunk();

  Call& call_;
  const bool is_chunked_;
  // What is still to be read: `framing_`, which lies in `text_`, then `data_`, then `ending_`.
  std::string text_;
  std::string_view framing_;
  std::string_view data_;
  std::string_view ending_;
  bool has_chunks_left_;
};

}  // namespace bloomgauge
