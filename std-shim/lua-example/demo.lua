-- Every call here blocks its own task and no other. A step that goes wrong raises an error.
local CLIENTS, CAP = 1000, 50

-- Each connection reports +1 when its handler starts and -1 when it ends.
local events = sapwood.channel()
local server = assert(sapwood.listen("127.0.0.1:0", CAP))
local serving = sapwood.spawn(function(server, events)
  return server:serve(function(peer, events)
    events:send(1)
    for line in function() return peer:read_line(60) end do
      assert(peer:write(line:upper() .. "\n"))
    end
    events:send(-1)
  end, events)
end, server, events)

local clients = {}
for number = 1, CLIENTS do
  clients[number] = sapwood.spawn(function(address, number)
    local socket = assert(sapwood.connect(address))
    -- The round trip parks beneath string.gsub, a C frame that a coroutine cannot yield across.
    return (("client " .. number):gsub(".+", function(text)
      assert(socket:write(text .. "\n"))
      return assert(socket:read_line(60))
    end))
  end, server:address(), number)
end
for number, client in ipairs(clients) do
  local _, answer = assert(client:join())
  assert(answer == "CLIENT " .. number, answer)
end
local open, peak = 0, 0
for _ = 1, 2 * CLIENTS do
  open = open + assert(events:recv(60))
  peak = math.max(peak, open)
end
assert(open == 0 and peak <= CAP, "the cap did not hold")
print(("%d clients served, at most %d at once (cap %d)"):format(CLIENTS, peak, CAP))

local quiet = assert(sapwood.connect(server:address()))
local line, why = quiet:read_line(0.05)
assert(line == nil and why == "timeout", why)
print("a read timed out")

-- With more spinners than workers, they can all start only if they are preempted.
local started, spinners = sapwood.channel(), {}
for number = 1, sapwood.workers + 1 do
  spinners[number] = sapwood.spawn(function(started)
    started:send(true)
    while true do end
  end, started)
end
for _ in ipairs(spinners) do assert(started:recv(60)) end
sapwood.sleep(0.05)
assert(quiet:write("still here\n"))
assert(quiet:read_line(60) == "STILL HERE")
for _, spinner in ipairs(spinners) do
  spinner:cancel()
  local finished, why = spinner:join(60)
  assert(not finished and why:find("cancelled"), why)
end
print("endless loops starved nobody and were cancelled")

server:shutdown()
assert(quiet:write("last words\n"))
assert(quiet:read_line(60) == "LAST WORDS")
quiet:close()
local _, unfinished = assert(serving:join(60))
assert(unfinished == 0, "the drain left connections behind")
print("drained cleanly")
