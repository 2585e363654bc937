-- wrk's requests. The argument is the share of them that place an order; the rest look one up.
local writes

function init(args)
    writes = tonumber(args[1])
end

function request()
    if math.random() < writes then
        return wrk.format("POST", "/orders", nil, '{"item":' .. math.random(1000) .. ',"count":1}')
    end
    return wrk.format("GET", "/orders/" .. math.random(1000))
end

function done(summary, latency)
    local errors = summary.errors
    local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
    print(summary.requests / summary.duration * 1e6, latency:percentile(99) / 1e3, failed)
end
