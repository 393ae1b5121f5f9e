name: devices
description: Synthetic cold-chain sensors.
schema: fleet
source: {files: incoming/devices.csv}
key: [device_id]
columns:
  device_id:
    checks:
      - not_null
      - unique
      - pattern: {regex: 'DEV-\d{4}'}
  installed_on:
    type: date
    checks:
      - not_future: {warn: 0}
  label:
    checks:
      - trimmed: {warn: 0}
