#include "redis/shard_scripts.h"

namespace bloomgauge::redis::shard_scripts {
namespace {

/// KEYS: the state, then the tables, oldest first. ARGV: the version, and the number of tables.
/// The parts that follow take their further keys and arguments in turn. A reply is its outcome,
/// the keys and bits of the newest table, and then its own fields.
const std::string kOpening = R"lua(
local call, unpack = redis.call, unpack
local tables = tonumber(ARGV[2])
local last_key, last_argument = tables + 1, 2
local function next_key() last_key = last_key + 1; return KEYS[last_key] end
local function next_argument() last_argument = last_argument + 1; return ARGV[last_argument] end
local function next_number() return tonumber(next_argument()) end
)lua";

const std::string kVerify = R"lua(
local version, keys, bits = unpack(call('HMGET', KEYS[1], 'version', 'keys', 'bits'))
if not version then return {'lost'} end
keys, bits = tonumber(keys), tonumber(bits)
local function current(outcome)
  return {outcome, keys, bits, version, call('HGET', KEYS[1], 'list')}
end
if version ~= ARGV[1] then return current('stale') end
if call('EXISTS', unpack(KEYS, 2, tables + 1)) < tables then return {'lost'} end
)lua";

/// Tables are made at their full size, and first, so that a server out of memory changes nothing.
const std::string kWriteList = R"lua(
local forgotten = next_key()
for _ = 1, next_number() do
  call('SETBIT', next_key(), next_argument(), 0)
  call('PFADD', next_key())
end
while last_key < #KEYS do
  call('UNLINK', next_key())
  local counter = next_key()
  call('PFMERGE', forgotten, counter)
  call('UNLINK', counter)
end
call('PFADD', forgotten)
version, keys, bits = next_argument(), next_number(), next_number()
call('HSET', KEYS[1], 'version', version, 'keys', keys, 'bits', bits, 'list', next_argument())
)lua";

/// For each table an argument holds the bit positions of each key in turn. One probe of every key
/// is read at a time, keeping those that pass, so an absent key costs about two.
const std::string kFind = R"lua(
local read = struct.unpack
local count = next_number()
local positions, seen = {}, {}
for t = 1, tables do positions[t] = next_argument() end
for i = 1, count do seen[i] = '0' end

local function find(t)
  local cells, width = positions[t], #positions[t] / count
  local passing, left, fields = {}, 0, {}
  for i = 1, count do
    if seen[i] == '0' then left = left + 1; passing[left] = i end
  end
  for probe = 1, width, 11 do
    if left == 0 then return end
    for n = 1, left do
      fields[3 * n - 2], fields[3 * n - 1] = 'GET', 'u1'
      fields[3 * n] = read('s', cells, (passing[n] - 1) * width + probe)
    end
    local values = call('BITFIELD_RO', KEYS[t + 1], unpack(fields, 1, 3 * left))
    local kept = 0
    for n = 1, left do
      if values[n] == 1 then kept = kept + 1; passing[kept] = passing[n] end
    end
    left = kept
  end
  for n = 1, left do seen[passing[n]] = '1' end
end
)lua";

}  // namespace

const Script kCreate(kOpening + "local version, keys, bits" + kWriteList);

const Script kRelist(kOpening + kVerify + R"lua(
if keys ~= next_number() then return current('stale') end
)lua" + kWriteList + "return current('done')");

const Script kSurvey(kOpening + kVerify + R"lua(
local held = call('PFCOUNT', unpack(KEYS, last_key + 2))
return {'done', keys, bits, held, call('PFCOUNT', unpack(KEYS, last_key + 1))}
)lua");

const Script kCheck(kOpening + kVerify + kFind + R"lua(
for t = tables, 1, -1 do find(t) end
return {'done', keys, bits, table.concat(seen)}
)lua");

const Script kAdd(kOpening + kVerify + kFind + R"lua(
local counter, receipt = next_key(), next_key()
local answered_before, epoch_start = next_number(), next_number()
local most_keys, most_bits, all_or_none = next_number(), next_number(), next_number() == 1
local digests, receipt_life = next_argument(), next_argument()
if receipt then
  local answers = call('GETRANGE', receipt, answered_before, answered_before + count - 1)
  if answers ~= '' then return {'repeated', keys, bits, answers} end
end

-- A key that the newest epoch already holds is not set again.
for t = tables - 1, epoch_start, -1 do find(t) end
local todo = {}
for i = 1, count do
  if seen[i] == '0' then todo[#todo + 1] = i end
end
for t = epoch_start - 1, 1, -1 do find(t) end

local newest, cells = KEYS[tables + 1], positions[tables]
local k = #cells / count / 11
local outcome, answered, keys_before = 'done', count, keys
local done, fields, raised, raises = 0, {}, {}, 0
while done < #todo do
  -- As many keys as are sure to fit, and then one at a time. Lua passes at most 8,000 arguments.
  local room = math.min(most_keys - keys, (most_bits - bits) / k, 1900 / k, #todo - done)
  local step, size, raises_before = math.max(1, math.floor(room)), 0, raises
  for n = done + 1, done + step do
    for at = (todo[n] - 1) * k * 11 + 1, todo[n] * k * 11, 11 do
      fields[size + 1], fields[size + 2], fields[size + 4] = 'SET', 'u1', '1'
      fields[size + 3] = read('s', cells, at)
      size = size + 4
    end
  end
  local before = call('BITFIELD', newest, unpack(fields, 1, size))
  for n = 1, step do
    local raises_so_far = raises
    for probe = (n - 1) * k + 1, n * k do
      if before[probe] == 0 then raises = raises + 1; raised[raises] = fields[4 * probe - 1] end
    end
    if raises > raises_so_far then keys = keys + 1 else seen[todo[done + n]] = '1' end
  end
  bits = bits + raises - raises_before
  if raises > raises_before and (keys > most_keys or bits > most_bits) then
    local kept = all_or_none and 0 or raises_before
    for n = kept + 1, raises do call('SETBIT', newest, raised[n], 0) end
    bits = bits - (raises - kept)
    keys = all_or_none and keys_before or keys - 1
    outcome, answered = 'full', all_or_none and 0 or todo[done + 1] - 1
    break
  end
  done = done + step
end

local answers = table.concat(seen, '', 1, answered)
if answered > 0 then
  call('HSET', KEYS[1], 'keys', keys, 'bits', bits)
  for i = 1, answered do fields[i] = digests:sub(8 * i - 7, 8 * i) end
  call('PFADD', counter, unpack(fields, 1, answered))
  if receipt then
    call('APPEND', receipt, answers)
    call('PEXPIRE', receipt, receipt_life)
  end
end
return {outcome, keys, bits, answers}
)lua");

}  // namespace bloomgauge::redis::shard_scripts
