defaults:
  - ideal

name: high_latency
latency_ms: 150
