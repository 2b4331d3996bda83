#pragma once

#include <vector>

#include "http/routes.h"

namespace bloomgauge {

/// Matches each request to its route, checks that it may, and turns errors into replies.
class Api final : public Service {
 public:
  Api(Backend& backend, Tokens tokens);

  Intake admit(const Request& request) override;
  Reply handle(const Request& request) override;
  Reply refuse(const Error& error) override;
  bool is_monitoring(const Head& head) const override;

 private:
  struct Entry {
    const Route& route;
    Path path;
    RequestMeter::Route& meter;
  };

  const Entry& match(const Request& request, const Path& path) const;
  std::string methods_at(const Path& path) const;
  Call call_for(const Request& request, const Route& route, const Path& path) const;
  Reply run(const Request& request, const Route& route, const Path& path) const;
  Reply counted(Reply reply);

  Backend& backend_;
  Tokens tokens_;
  std::vector<Entry> entries_;
};

}  // namespace bloomgauge
