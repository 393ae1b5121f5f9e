pipelines: [pipelines]
target: local # or pass --target
targets: # nothing is filled, so neither needs a model
  local:
    warehouse: {type: duckdb, path: warehouse.duckdb}
  offline:
    warehouse: {type: duckdb, path: offline.duckdb}
