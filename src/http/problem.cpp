#include "http/problem.h"

#include "base/text.h"

namespace bloomgauge {
namespace {

std::pair<int, std::string_view> status_of(Fault fault) {
  switch (fault) {
    case Fault::Invalid:
      return {400, "Bad Request"};
    case Fault::Unauthorized:
      return {401, "Unauthorized"};
    case Fault::Forbidden:
      return {403, "Forbidden"};
    case Fault::NotFound:
      return {404, "Not Found"};
    case Fault::WrongMethod:
      return {405, "Method Not Allowed"};
    case Fault::TimedOut:
      return {408, "Request Timeout"};
    case Fault::Conflict:
      return {409, "Conflict"};
    case Fault::TooLarge:
      return {413, "Content Too Large"};
    case Fault::UnsupportedEncoding:
      return {415, "Unsupported Media Type"};
    case Fault::KeyReused:
      return {422, "Unprocessable Content"};
    case Fault::HeadTooLarge:
      return {431, "Request Header Fields Too Large"};
    case Fault::Unavailable:
      return {503, "Service Unavailable"};
    case Fault::NoRoom:
      return {507, "Insufficient Storage"};
    case Fault::Internal:
      break;
  }
  return {500, "Internal Server Error"};
}

}  // namespace

Reply problem(const Error& error) {
  const auto [status, title] = status_of(error.fault());
  Reply reply{
      status, "application/problem+json",
      fmt::format(R"({{"type":"about:blank","title":"{}","status":{},"detail":)", title, status)};
  const std::string_view detail = error.what();
  append_json_string(reply.body, is_utf8(detail) ? std::string(detail) : quote(detail));
  reply.body += "}\n";
  if (error.fault() == Fault::Unauthorized)
    reply.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (error.fault() == Fault::Unavailable) reply.headers.emplace_back("Retry-After", "1");
  return reply;
}

}  // namespace bloomgauge
