#include "server/backend.h"

#include <set>

namespace bloomgauge {

std::vector<Status> Backend::statuses() const {
  std::vector<Status> all;
  std::set<std::pair<std::string, std::string>> shared_or_foreign;
  const std::vector<std::shared_ptr<Holder>> holders = catalog.list();
  all.reserve(holders.size());
  for (const auto& holder : holders) {
    const Status& status = all.emplace_back(holder->status(Patience::Brief));
    if (status.source != "local") shared_or_foreign.emplace(status.source, status.name);
  }
  // The store may be watched too, and a reporter may name any source. Two filters must not have the
  // same labels, so the later one's source gets a suffix.
  const auto append = [&](std::vector<Status> more, std::string_view suffix) {
    for (Status& status : more) {
      while (!shared_or_foreign.emplace(status.listed_source(), status.name).second)
        status.source_suffix += suffix;
      all.push_back(std::move(status));
    }
  };
  append(sources.watched(), "#watched");
  append(reports.statuses(), "#reported");
  return all;
}

Assessment Backend::assessment() const {
  if (!reload_failing) return {Health::Ok, "Nothing to do."};
  return {Health::Warning,
          "It refused to reload its files, and serves as it did before: mend the file that its log "
          "names, and send SIGHUP again."};
}

}  // namespace bloomgauge
