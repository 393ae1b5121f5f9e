pipelines: [dq_pipeline/examples/orders/pipelines]
target: local # or pass --target
targets:
  local: # downloads two models on its first fill
    warehouse: {type: duckdb, path: warehouse.duckdb}
    filler: {type: local, model: google/flan-t5-base}
    judge: {type: local, model: MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7}
  offline: # no download: the filler and the judge are `builtin`
    warehouse: {type: duckdb, path: offline.duckdb}
