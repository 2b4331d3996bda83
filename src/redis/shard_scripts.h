#pragma once

#include "redis/protocol.h"

/// The scripts decide nothing: sizes, bit positions and limits all come from the caller. Each names
/// all of its keys, so a cluster holds it back while their slot is half moved.
namespace bloomgauge::redis::shard_scripts {

extern const Script kCreate;
extern const Script kRelist;
extern const Script kSurvey;
extern const Script kCheck;
extern const Script kAdd;

}  // namespace bloomgauge::redis::shard_scripts
