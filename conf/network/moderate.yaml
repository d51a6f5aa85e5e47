defaults:
  - ideal

name: moderate
latency_ms: 50
