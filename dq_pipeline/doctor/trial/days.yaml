# What `dq doctor` runs on a table that it makes, a day at a time.
name: days
source: {table: events}
partitions: {every: day, start: 2026-01-14, time: seen}
columns:
  colour:
    fill: {lookup: {table: judged_trial, column: ship colour, match: id}}
checks: [row_count: {fail: {below: 1}, block: true}]
