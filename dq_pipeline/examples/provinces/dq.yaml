pipelines: [pipelines]
target: local # or pass --target
targets: # the filler and the judge are `builtin`, so nothing is downloaded
  local:
    warehouse: {type: duckdb, path: warehouse.duckdb}
  offline:
    warehouse: {type: duckdb, path: offline.duckdb}
