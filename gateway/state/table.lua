-- Changes a table of bounded size. Values expire by themselves. To make room sooner, the tenant that holds the most
-- loses its oldest.
-- ARGV: the action (put, claim or delete), max bytes, overhead per entry, lifetime in ms, then for each entry its key,
-- value and tenant, and the Redis key that has its value if that was sent ahead.
local action = ARGV[1]
local max_bytes = tonumber(ARGV[2])
local overhead = ARGV[3]
local lifetime = tonumber(ARGV[4])
local values = KEYS[1] .. ':value:'
local entries = KEYS[1] .. ':entries' -- each key's size and tenant, and the totals
local deadlines = KEYS[1] .. ':deadlines' -- keys, by when they expire
local shares = KEYS[1] .. ':shares' -- tenants, by the bytes that they hold
local orders = KEYS[1] .. ':order:' -- a tenant's keys, oldest first
local evicted = KEYS[1] .. ':evicted:' -- is there while a tenant may miss an entry that made room

if action == 'claim' then
  local present = redis.call('GET', values .. ARGV[5])
  if present then return present end
end

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local totals = redis.call('HMGET', entries, 'used', 'turn')
local used = tonumber(totals[1]) or 0
local turn = tonumber(totals[2]) or 0
local longest = math.max(lifetime, redis.call('PTTL', entries))

local function remove(key)
  redis.call('DEL', values .. key)
  redis.call('ZREM', deadlines, key)
  local entry = redis.call('HGET', entries, ':' .. key)
  if not entry then return end
  local size, tenant = string.match(entry, '^(%d+) (.*)$')
  used = used - size
  redis.call('HDEL', entries, ':' .. key)
  redis.call('ZREM', orders .. tenant, key)
  if tonumber(redis.call('ZINCRBY', shares, -size, tenant)) <= 0 then redis.call('ZREM', shares, tenant) end
end

local function account_for(key, tenant, size)
  used = used + size
  turn = turn + 1
  redis.call('HSET', entries, ':' .. key, size .. ' ' .. tenant)
  redis.call('ZADD', deadlines, now + lifetime, key)
  redis.call('ZINCRBY', shares, size, tenant)
  redis.call('ZADD', orders .. tenant, turn, key)
  redis.call('PEXPIRE', orders .. tenant, longest)
end

local function add(key, value, tenant)
  local size = #key + #value + overhead
  if size > max_bytes then return end
  redis.call('SET', values .. key, value, 'PX', lifetime)
  account_for(key, tenant, size)
end

local function move_in(key, sent_ahead, tenant)
  local length = redis.call('STRLEN', sent_ahead) -- 0 if Redis has lost it
  local size = #key + length + overhead
  if length == 0 or size > max_bytes then return redis.call('DEL', sent_ahead) end
  redis.call('RENAME', sent_ahead, values .. key)
  redis.call('PEXPIRE', values .. key, lifetime)
  account_for(key, tenant, size)
end

local function expired(most)
  return redis.call('ZRANGEBYSCORE', deadlines, '-inf', now - 1, 'LIMIT', 0, most)
end

-- Each branch removes something, so that this ends even if Redis has itself evicted part of the bookkeeping.
local function make_room()
  local stale = expired(1)[1]
  if stale then return remove(stale) end
  local tenant = redis.call('ZREVRANGE', shares, 0, 0)[1]
  if not tenant then
    used = 0
    return
  end
  local oldest = redis.call('ZPOPMIN', orders .. tenant)[1]
  if oldest then
    redis.call('SET', evicted .. tenant, '', 'PX', longest)
    return remove(oldest)
  end
  redis.call('ZREM', shares, tenant)
end

for at = 5, #ARGV, 4 do
  local key, value, tenant, sent_ahead = unpack(ARGV, at, at + 3)
  remove(key)
  if sent_ahead ~= '' then
    move_in(key, sent_ahead, tenant)
  elseif action ~= 'delete' then
    add(key, value, tenant)
  end
end

-- More than were added, and never enough to stall Redis.
for _, key in ipairs(expired(#ARGV)) do remove(key) end
while used > max_bytes do make_room() end

redis.call('HSET', entries, 'used', math.max(used, 0), 'turn', turn)
for _, name in ipairs({entries, deadlines, shares}) do redis.call('PEXPIRE', name, longest) end
return false
