load_from:
  - python_module: dq_pipeline.definitions
