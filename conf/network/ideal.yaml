_target_: fediod.Network
name: ideal
latency_ms: 10
bandwidth_mbps: 10000
packet_loss: 0.0 # the chance that an upload is lost
dropout: 0.0 # the chance that a client is away for a round
deadline: null # simulated seconds
records_per_second: 1000 # a client's speed on the simulated clock
