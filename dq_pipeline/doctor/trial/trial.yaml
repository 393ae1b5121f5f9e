# What `dq doctor` runs. Each check's known answer is in answers.yaml.
name: trial
source: {files: rows.csv}
columns:
  id:
    type: integer
    checks: [not_null, unique, distinct_count, references: {table: raw_trial, column: _line}]
  ship colour:
    values: [Café, Blue]
    checks: [accepted_values, not_null: {quarantine: true}]
  amount:
    type: decimal
    checks:
      - range: {min: 0, max: 10}
      - non_negative
      - non_zero
      - determined_by: {columns: id}
      - no_outliers: {factor: 1}
      - min
      - max
      - sum
      - avg
      - median
      - stddev
      - quantile: {q: 0.75}
      - accuracy: {actual: id}
      - mape: {actual: id}
      - r_squared: {actual: id}
      - drift: {per: hour, time: seen}
  seen: {type: timestamp, checks: [not_future, freshness]}
  note:
    checks:
      - not_blank
      - pattern: {regex: '\d{2}'}
      - length: {max: 6}
      - valid_json
      - numeric
      - trimmed
      - consistent_case
      - min_length
      - avg_length
      - max_length
checks:
  - row_count
  - holds: {condition: id > amount}
  - sql: {query: SELECT COUNT(*) FROM this WHERE amount > 0}
  - schema_changes
  - table_size
