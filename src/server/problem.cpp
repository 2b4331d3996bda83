#include "server/problem.h"

#include "base/text.h"
#include "server/transport/response.h"

namespace bloomgauge {
namespace {

int status_of(Fault fault) {
  switch (fault) {
    case Fault::Invalid:
      return 400;
    case Fault::Unauthorized:
      return 401;
    case Fault::Forbidden:
      return 403;
    case Fault::NotFound:
      return 404;
    case Fault::WrongMethod:
      return 405;
    case Fault::TimedOut:
      return 408;
    case Fault::Conflict:
      return 409;
    case Fault::PreconditionFailed:
      return 412;
    case Fault::TooLarge:
      return 413;
    case Fault::UnsupportedEncoding:
      return 415;
    case Fault::KeyReused:
      return 422;
    case Fault::HeadTooLarge:
      return 431;
    case Fault::Unavailable:
      return 503;
    case Fault::NoRoom:
      return 507;
    case Fault::Internal:
      break;
  }
  return 500;
}

}  // namespace

Reply problem(const Error& error, std::string_view refusal_note) {
  const int status = status_of(error.fault());
  Reply reply{status, "application/problem+json",
              fmt::format(R"({{"type":"about:blank","title":"{}","status":{},"detail":)",
                          reason_phrase(status), status)};
  const std::string detail = error.describe(refusal_note);
  append_json_string(reply.body, is_utf8(detail) ? detail : quote(detail));
  reply.body += "}\n";
  if (error.fault() == Fault::Unauthorized)
    reply.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (error.fault() == Fault::Unavailable) reply.headers.emplace_back("Retry-After", "1");
  return reply;
}

}  // namespace bloomgauge
