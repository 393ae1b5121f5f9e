# The pipeline that `dq doctor` runs, and then each check's known answer.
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
answers:
  files_readable: 0
  columns_present: 0
  delivery_size: 0
  unparsed_line: 0
  id_type: 0
  amount_type: 0
  seen_type: 0
  row_balance: 0
  published_rows_kept: 0
  id_not_null: 0
  id_unique: 1
  ship_colour_accepted_values: 2
  ship_colour_not_null: 1
  row_count: 4
  id_distinct_count: 3
  id_references: 1  # The rows are on lines 2 to 5.
  amount_range: 2
  amount_non_negative: 1
  amount_non_zero: 1
  amount_determined_by: 1
  amount_no_outliers: 1  # The quartiles are -1 and 3.75, so the fences are -5.75 and 8.5.
  amount_min: -4
  amount_max: 10.5
  amount_sum: 8
  amount_avg: 2
  amount_median: 0.75
  amount_stddev: 6.123724  # The root of 112.5 / 3.
  amount_quantile: 3.75
  amount_accuracy: 0
  amount_mape: 1.53125  # (0.5 + 1 + 3 + 1.625) / 4
  amount_r_squared: -16.368421  # 1 - 82.5 / 4.75
  amount_drift: 1  # The last hour has 1.5, and the one before it 0.
  seen_not_future: 1
  seen_freshness: 3600
  note_not_blank: 1
  note_pattern: 3
  note_length: 2
  note_valid_json: 2
  note_numeric: 3
  note_trimmed: 2
  note_consistent_case: 2
  note_min_length: 2
  note_avg_length: 8.666667  # (18 + 2 + 6) / 3
  note_max_length: 18
  holds: 2
  sql: 2
  schema_changes: 0
  table_size: any  # Each engine counts bytes in its own way.
