-- Changes a table of bounded size. Values expire by themselves; `order` and `sizes` say which go early to make room.
-- ARGV: the action (put, claim or delete), max bytes, overhead per entry, lifetime in ms, then keys and values.
local action = ARGV[1]
local max_bytes = tonumber(ARGV[2])
local overhead = ARGV[3]
local lifetime = ARGV[4]
local order = KEYS[1] .. ':order'
local sizes = KEYS[1] .. ':sizes'
local values = KEYS[1] .. ':value:'

if action == 'claim' then
  local present = redis.call('GET', values .. ARGV[5])
  if present then return present end
end

local totals = redis.call('HMGET', sizes, 'used', 'turn')
local used = tonumber(totals[1]) or 0
local turn = tonumber(totals[2]) or 0

local function remove(key)
  used = used - (tonumber(redis.call('HGET', sizes, ':' .. key)) or 0)
  redis.call('HDEL', sizes, ':' .. key)
  redis.call('ZREM', order, key)
  redis.call('DEL', values .. key)
end

for at = 5, #ARGV, 2 do
  local key = ARGV[at]
  local value = ARGV[at + 1]
  local size = #key + #value + overhead
  remove(key)
  if action ~= 'delete' and size <= max_bytes then
    used = used + size
    turn = turn + 1
    redis.call('SET', values .. key, value, 'PX', lifetime)
    redis.call('HSET', sizes, ':' .. key, size)
    redis.call('ZADD', order, turn, key)
  end
end

local spare = #ARGV -- expired entries to clear: more than were added, and never enough to stall Redis
while true do
  local oldest = redis.call('ZRANGE', order, 0, 0)[1]
  if not oldest then
    used = 0
    break
  end
  if used <= max_bytes and (spare <= 0 or redis.call('EXISTS', values .. oldest) == 1) then break end
  remove(oldest)
  spare = spare - 1
end

redis.call('HSET', sizes, 'used', used, 'turn', turn)
lifetime = math.max(tonumber(lifetime), redis.call('PTTL', sizes))
redis.call('PEXPIRE', sizes, lifetime)
redis.call('PEXPIRE', order, lifetime)
return false
