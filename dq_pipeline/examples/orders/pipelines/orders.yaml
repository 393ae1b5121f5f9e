name: orders
description: Synthetic orders whose city is typed by hand, or left blank.
source: {files: "incoming/*.csv"}
key: [order_id]
corrections: corrections.csv
columns:
  order_id: {type: integer, checks: [not_null, unique]}
  city:
    values: [São Paulo, Campinas, Rio de Janeiro, Belo Horizonte, Santos]
    aliases: {SP: São Paulo}
    missing: [N/A, "-"]
    fill:
      from: [delivery_note]
      question: Em qual cidade entregar?
      claim: Entregar em {value}.
    checks:
      - accepted_values: {warn: 0, fail: 20%}
      - accepted_values: {name: city_known_when_given, ignore_null: true}
      - not_null: {stage: judged, quarantine: true}
checks:
  - row_count: {fail: {below: 1}, block: true}
