# Read by a bare `dagster dev`. `dq` writes the same settings to .dq/.
telemetry:
  enabled: false
nux:
  enabled: false
