#include "redis/definition.h"

namespace bloomgauge::redis {
namespace {

constexpr uint8_t kFormat = 1;
constexpr uint32_t kMostShardsRead = 16384;

}  // namespace

std::string Definition::bytes() const {
  Writer out;
  out.put(kFormat, incarnation, revision, rotations, shards, succeeds, deleted);
  settings.write(out);
  return std::string(out.bytes());
}

Definition Definition::from(std::string_view bytes) {
  Reader in(bytes);
  expect_stored(in.get<uint8_t>() == kFormat, "a format that this release does not know");
  Definition d;
  in.into(d.incarnation, d.revision, d.rotations, d.shards, d.succeeds, d.deleted);
  d.settings = Settings::read(in);
  expect_stored(in.done() && d.shards >= 1 && d.shards <= kMostShardsRead && d.settings.shared,
                "an impossible definition");
  return d;
}

}  // namespace bloomgauge::redis
