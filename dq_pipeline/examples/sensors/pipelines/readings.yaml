name: readings
description: Synthetic sensor readings, with faults planted for the checks to find.
source: {files: incoming/readings.csv}
key: [reading_id]
columns:
  reading_id:
    type: integer
    checks: [not_null, unique, distinct_count]
  device_id:
    checks:
      - references: {table: devices}
  reading_ts:
    type: timestamp
    checks:
      - not_future
      - freshness: {warn: {above: 1h}, fail: {above: 1d}}
  ingested_at: {type: timestamp}
  temperature_c:
    type: float
    checks:
      - not_null: {warn: 0, fail: 5%}
      - range: {min: -30, max: 40, ignore_null: true}
      - avg: {warn: {below: 2, above: 8}}
      - median
      - stddev
  humidity_pct:
    type: float
    checks:
      - not_null: {by: device_id}
      - range: {min: 0, max: 100}
  battery_pct:
    type: float
    checks:
      - non_negative: {warn: 0}
      - non_negative: {name: battery_known_when_ok, where: status_code = 'OK'}
  payload:
    checks: [valid_json]
  status_code:
    checks:
      - accepted_values: {values: [OK, LOW_BATTERY, OFFLINE]}
checks:
  - row_count: {fail: {below: 1}, block: true}
