#include "cli/client.h"

#include <httplib.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <regex>

#include "base/text.h"
#include "base/units.h"
#include "server/access.h"
#include "server/shell.h"

namespace bloomgauge {
namespace {

std::unique_ptr<httplib::Client> client_for(const ClientOptions& options) {
  const ServerAddress address = ServerAddress::of(options);
  if (address.is_unix) {
    auto client = std::make_unique<httplib::Client>(address.host, 80);
    client->set_address_family(AF_UNIX);
    return client;
  }
  auto client = address.is_tls ? std::make_unique<httplib::Client>("https://" + address.authority())
                               : std::make_unique<httplib::Client>(address.host, address.port);
  if (!options.ca_file.empty()) client->set_ca_cert_path(options.ca_file);
  client->set_tcp_nodelay(true);
  return client;
}

Error failure(httplib::Error error, const std::string& server) {
  switch (error) {
    case httplib::Error::Connection:
    case httplib::Error::ConnectionTimeout:
      return cannot_connect(server);
    case httplib::Error::SSLConnection:
      return {Fault::Invalid, "the TLS handshake with {} failed; does it serve plain http?",
              server};
    case httplib::Error::SSLLoadingCerts:
      return {Fault::Invalid, "--ca-file must name a readable file of PEM certificates"};
    case httplib::Error::Read:
    case httplib::Error::Write:
      return no_reply(server);
    default:
      break;
  }
  // By name, because which of these exist depends on the library's version.
  const std::string reason = httplib::to_string(error);
  if (reason.find("erification") == std::string::npos)
    return {Fault::TimedOut, "the request to {} failed: {}", server, reason};
  return untrusted(server);
}

std::string body_of(httplib::Result result, const std::string& server) {
  if (!result) throw failure(result.error(), server);
  if (result->status == 200) return std::move(result->body);
  throw refusal(server, result->status, result->body);
}

}  // namespace

/// The library takes any text that it cannot parse for a host's name, so the form is checked here.
ServerAddress ServerAddress::of(const ClientOptions& options) {
  const std::string& server = options.server;
  if (server.starts_with("unix:")) return {.host = server.substr(5), .is_unix = true};
  const std::regex form(R"((https?://)?(\[([0-9a-fA-F:.]+)\]|[\w.-]{1,253})(?::(\d{1,5}))?/?)");
  std::smatch parts;
  const bool fits = std::regex_match(server, parts, form);
  const bool is_tls = parts[1] == "https://";
  const std::string usual_port = is_tls ? "443" : parts[1].matched ? "80" : "";
  const auto port = parse_number<uint16_t>(parts[4].matched ? parts.str(4) : usual_port);
  if (!fits || !port) {
    // Not echoed, since a URL may hold a password.
    throw Error(Fault::Invalid,
                "--server must be HOST:PORT, http://HOST:PORT, https://HOST:PORT or unix:PATH");
  }
  if (!is_tls && !options.ca_file.empty())
    throw Error(Fault::Invalid, "--ca-file needs a --server that starts with https://");
  return {parts.str(parts[3].matched ? 3 : 2), *port, is_tls};
}

std::string ServerAddress::authority() const {
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return fmt::format("{}:{}", is_ipv6 ? "[" + host + "]" : host, port);
}

Error cannot_connect(const std::string& server) {
  return {Fault::Invalid, "cannot connect to {}; start bloomgauge there, or give --server", server};
}

Error untrusted(const std::string& server) {
  return {Fault::Invalid,
          "the certificate of {} is not trusted, or is for another name; give its issuer's with "
          "--ca-file",
          server};
}

Error no_reply(const std::string& server) {
  return {Fault::TimedOut, "{} did not reply: it stopped, passed --timeout, or expects https://",
          server};
}

Error refusal(const std::string& server, int status, const std::string& body) {
  const auto problem = nlohmann::json::parse(body, nullptr, /*allow_exceptions=*/false);
  std::string detail = problem.contains("detail") && problem["detail"].is_string()
                           ? problem["detail"].get<std::string>()
                           : quote(body);
  if (status == 401) detail = "it needs the right token; give --token-file";
  return {status == 503 ? Fault::Unavailable : Fault::Invalid, "{} answered {}: {}", server, status,
          without_controls(detail)};
}

std::string with_query(std::string target, const std::map<std::string, std::string>& parameters) {
  for (const auto& [name, value] : parameters) {
    if (value.empty()) continue;
    const char separator = target.find('?') == std::string::npos ? '?' : '&';
    target += fmt::format("{}{}={}", separator, name, shell::percent_encoded(value));
  }
  return target;
}

Client::Client(const ClientOptions& options) : server_(options.server), http_(client_for(options)) {
  std::signal(SIGPIPE, SIG_IGN);  // The library writes to sockets that the server may have closed.
  const std::chrono::milliseconds timeout(parse_duration(options.timeout, "--timeout"));
  http_->set_connection_timeout(timeout);
  http_->set_read_timeout(timeout);
  http_->set_write_timeout(timeout);
  http_->set_keep_alive(true);
  if (!options.token_file.empty())
    http_->set_bearer_token_auth(read_token_file(options.token_file).front());
}

Client::~Client() = default;

std::string Client::get(const std::string& target) { return body_of(http_->Get(target), server_); }

void Client::get_lines(const std::string& target, const Receive& receive) {
  bool is_refused = false;
  std::string problem;
  const auto take_head = [&](const httplib::Response& response) {
    is_refused = response.status != 200;
    return true;
  };
  const auto take_body = [&](const char* bytes, size_t size) {
    if (is_refused) problem.append(bytes, size);
    if (!is_refused) receive({bytes, size});
    return true;
  };
  const httplib::Headers headers{{"Accept", "application/x-ndjson"}};
  const httplib::Result result = http_->Get(target, headers, take_head, take_body);
  if (!result) throw failure(result.error(), server_);
  if (is_refused) throw refusal(server_, result->status, problem);
}

// Under this type the server never takes a line for a JSON batch.
std::string Client::post_lines(const std::string& target, const std::string& lines) {
  return body_of(http_->Post(target, lines, "application/x-ndjson"), server_);
}

std::string without_controls(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return std::iscntrl(c) != 0; }, '?');
  return text;
}

}  // namespace bloomgauge
