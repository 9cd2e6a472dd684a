-- Changes a table of bounded size. Values expire by themselves. To make room sooner, the tenant that holds the most
-- loses its oldest.
-- ARGV: the action (put, claim or delete), max bytes, overhead per entry, lifetime in ms, then for each entry its key,
-- value and tenant.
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

local function add(key, value, tenant, size)
  used = used + size
  turn = turn + 1
  redis.call('SET', values .. key, value, 'PX', lifetime)
  redis.call('HSET', entries, ':' .. key, size .. ' ' .. tenant)
  redis.call('ZADD', deadlines, now + lifetime, key)
  redis.call('ZINCRBY', shares, size, tenant)
  redis.call('ZADD', orders .. tenant, turn, key)
  redis.call('PEXPIRE', orders .. tenant, longest)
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

for at = 5, #ARGV, 3 do
  local key = ARGV[at]
  local size = #key + #ARGV[at + 1] + overhead
  remove(key)
  if action ~= 'delete' and size <= max_bytes then add(key, ARGV[at + 1], ARGV[at + 2], size) end
end

-- More than were added, and never enough to stall Redis.
for _, key in ipairs(expired(#ARGV)) do remove(key) end
while used > max_bytes do make_room() end

redis.call('HSET', entries, 'used', math.max(used, 0), 'turn', turn)
for _, name in ipairs({entries, deadlines, shares}) do redis.call('PEXPIRE', name, longest) end
return false
