storage:
  postgres:
    postgres_db:
      scheme: postgresql+psycopg2 # SQLAlchemy 2.1 defaults to a driver that Dagster does not bring.
      hostname: {env: DAGSTER_PG_HOST}
      port: {env: DAGSTER_PG_PORT}
      username: dagster
      password: {env: DAGSTER_PG_PASSWORD}
      db_name: dagster
concurrency:
  runs:
    max_concurrent_runs: 4 # They all run in the code container.
    tag_concurrency_limits:
      - {key: dq/queue, value: {applyLimitPerUniqueValue: true}, limit: 1}
retention:
  sensor:
    purge_after_days: {skipped: 7}
telemetry:
  enabled: false
nux:
  enabled: false
