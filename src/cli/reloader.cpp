#include "cli/reloader.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "base/units.h"

namespace bloomgauge {
namespace {

Tokens read_tokens(const ServeOptions& options) {
  Tokens tokens;
  if (!options.token_file.empty()) tokens.write = read_token_file(options.token_file);
  if (!options.read_token_file.empty()) tokens.read = read_token_file(options.read_token_file);
  if (std::ranges::find_first_of(tokens.read, tokens.write) != tokens.read.end()) {
    throw Error(Fault::Invalid,
                "--read-token-file and --token-file hold the same token, so it could write");
  }
  return tokens;
}

/// Refuses files that are well formed, but would break this server.
void require_fit(const ServerFiles& files, const ServeOptions& options, const Backend& backend) {
  // The certificate in use passes even once it has expired, so that tokens can still be rotated.
  if (files.tls &&
      files.tls->expiry() < std::min(SystemClock().now(), backend.certificate_expiry.load())) {
    throw Error(Fault::Invalid, "a certificate in {} expired at {}", options.tls_cert,
                format_time(files.tls->expiry()));
  }
  if (!files.config || !options.redis.store.empty()) return;
  for (const Config::Entry& entry : files.config->entries()) {
    if (entry.settings.shared && !backend.catalog.find_any(entry.name)) {
      throw Error(Fault::Invalid, "{}: {} {}: shared needs a store; restart with --store",
                  options.config, name_of(entry.settings.type), quote(entry.name));
    }
  }
}

}  // namespace

ServerFiles::ServerFiles(const ServeOptions& options) : tokens(read_tokens(options)) {
  if (!options.tls_cert.empty()) tls = TlsContext::for_server(options.tls_cert, options.tls_key);
  if (!options.config.empty()) config.emplace(options.config);
}

void Reloader::reload() const try {
  const ServerFiles files(options);
  require_fit(files, options, backend);
  api.accept_only(files.tokens);
  if (files.tls) {
    server.renew(*files.tls);
    backend.certificate_expiry = files.tls->expiry();
  }
  const size_t unapplied = files.config ? applier.apply(*files.config) : 0;
  backend.reload_failing = false;
  log::info("reloaded", {{"tokens", files.tokens.write.size()},
                         {"read_tokens", files.tokens.read.size()},
                         {"entries_not_applied", unapplied}});
} catch (const std::exception& error) {
  backend.reload_failing = true;
  log::error("reload_failed",
             {{"reason", error.what()},
              {"advice", "It serves as it did before. Mend the file, and send SIGHUP again."}});
}

}  // namespace bloomgauge
