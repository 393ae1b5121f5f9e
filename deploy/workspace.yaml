load_from:
  - grpc_server:
      location_name: dq
      host: {env: DAGSTER_CODE_HOST}
      port: {env: DAGSTER_CODE_PORT}
