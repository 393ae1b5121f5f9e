name: customers
description: Generated customers whose province is typed by hand, or left blank.
source: {files: "incoming/*.csv"}
key: [customer_id]
dedupe: true
columns:
  customer_id: {type: integer, checks: [not_null, unique]}
  province:
    values: {file: provinces.csv, column: name}
    aliases: {Vizcaya: Bizkaia, Guipúzcoa: Gipuzkoa, Gerona: Girona, Lérida: Lleida}
    standardize: true
    fill: {copy: billing_province, from: [postal_code]}
    checks:
      - accepted_values: {warn: 0, fail: 10%}
checks:
  - row_count: {fail: {below: 1}, block: true}
