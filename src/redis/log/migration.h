// Opens the filters and caches that release 0.1.0 kept in a store.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "catalog/holder.h"
#include "redis/client/client.h"

namespace bloomgauge::redis {

/// Claims the name against sidecars of release 0.1.0, so that they get errors. If that release
/// left a filter or cache under it, fences off their writes and returns its contents as an unlisted
/// holder, whose settings have shared = false. It may be called again after a crash, or by several
/// sidecars at once.
std::shared_ptr<Holder> read_released(
    Client& client, const std::string& name,
    const std::function<std::shared_ptr<Holder>(const Settings&)>& make);

/// Frees what that release stored, once its contents are safe in the log. The claim stays.
void erase_released(Client& client, const std::string& name);

}  // namespace bloomgauge::redis
