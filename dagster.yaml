# Read by a bare `dagster dev`. `dq` writes the same settings to .dq/.
telemetry:
  enabled: false
nux:
  enabled: false
concurrency:
  runs:
    tag_concurrency_limits:
      - {key: dq/queue, value: {applyLimitPerUniqueValue: true}, limit: 1}
