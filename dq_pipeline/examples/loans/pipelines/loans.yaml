name: loans
description: Generated loans with junk that passes every null check.
source: {files: "incoming/*.csv"}
key: [loan_id]
scan: true # confirm the findings in `dq review`, then run again
columns:
  loan_id: {type: integer, checks: [not_null, unique]}
  phone: {checks: [not_null: {warn: 0}]}
  annual_income: {type: integer, checks: [not_null: {warn: 0}]}
  debt_ratio: {type: float, checks: [avg]}
  opened_on: {type: date}
