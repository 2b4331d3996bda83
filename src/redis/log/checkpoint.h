#pragma once

#include "redis/log/rounds.h"

namespace bloomgauge::redis {

/// Keeps what the store holds for one name bounded and whole, while requests go on. It trims the
/// log behind the snapshot, and makes a new snapshot if the log has outgrown it or a piece is
/// missing. It waits for the store.
void tend_snapshot(Rounds& rounds, Copy& copy);

/// The log is kept this long behind a new snapshot, for the sidecars that are still reading it.
constexpr Millis kTrimDelay = 2 * kSecond;

}  // namespace bloomgauge::redis
