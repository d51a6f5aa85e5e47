defaults:
  - ideal

name: unstable
latency_ms: 200
packet_loss: 0.1
