# What `dq doctor` runs. Each check's known answer is in answers.yaml.
name: trial
source: {files: rows.csv}
columns:
  id: {type: integer, checks: [not_null, unique]}
  ship colour:
    values: [Café, Blue]
    checks: [accepted_values, not_null: {quarantine: true}]
  amount: {type: decimal}
  seen: {type: timestamp}
checks:
  - row_count
