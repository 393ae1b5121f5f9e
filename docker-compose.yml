# See docs/deployment.md.
name: dq

x-dagster: &dagster
  build:
    context: .
    args:
      EXTRAS: ${DQ_EXTRAS:-local,postgres}
      UID: ${DQ_UID:-1000}
  init: true
  restart: unless-stopped
  volumes: [logs:/opt/dagster/storage]

x-environment: &environment
  DAGSTER_PG_HOST: postgres
  DAGSTER_PG_PORT: "5432"
  DAGSTER_PG_PASSWORD: &password ${DAGSTER_PG_PASSWORD:-dagster}
  DAGSTER_CODE_HOST: code
  DAGSTER_CODE_PORT: "4000"

x-review-store: &review-store
  DQ_REVIEW_STORE: postgresql://dagster@postgres:5432/dagster
  DQ_REVIEW_STORE_PASSWORD: *password

x-patience: &patience
  interval: 30s
  timeout: 30s
  retries: 5
  start_period: 2m

services:
  postgres: # It publishes no port, so its password opens nothing outside this network.
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: dagster
      POSTGRES_PASSWORD: *password
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      <<: *patience
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, dagster]

  code: # Runs, schedules and sensors execute here. It sees the project and its secrets.
    <<: *dagster
    command:
      [dagster, code-server, start, --host, 0.0.0.0, --port, "4000",
       --module-name, dq_pipeline.definitions]
    env_file:
      - {path: "${DQ_PROJECT:-.}/.env", required: false}
    environment:
      <<: [*environment, *review-store]
      DQ_PROJECT: /project
      DQ_TARGET: ${DQ_TARGET:-}
    volumes:
      - {type: bind, source: "${DQ_PROJECT:-.}", target: /project}
      - logs:/opt/dagster/storage
      - models:/opt/models
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, dagster, api, grpc-health-check, --host, 127.0.0.1, --port, "4000"]

  webserver:
    <<: *dagster
    command: [dagster-webserver, --host, 0.0.0.0, --port, "3000", --workspace, workspace.yaml]
    environment: *environment
    ports: ["127.0.0.1:${DQ_PORT:-3000}:3000"] # The UI has no login.
    depends_on:
      code: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen('http://127.0.0.1:3000/server_info')

  daemon:
    <<: *dagster
    command: [dagster-daemon, run, --workspace, workspace.yaml]
    environment: *environment
    depends_on:
      webserver: {condition: service_healthy} # One process at a time creates Dagster's tables.
    healthcheck:
      <<: *patience
      test: [CMD, dagster-daemon, liveness-check]

  review: # It needs DQ_REVIEW_TOKEN in .env, so it starts only with `--profile review`.
    <<: *dagster
    profiles: [review]
    command: [dq, review, --host, 0.0.0.0, --port, "3100"]
    env_file:
      - {path: "${DQ_PROJECT:-.}/.env", required: false}
    environment:
      <<: *review-store
      DQ_PROJECT: /project
      DQ_TARGET: ${DQ_TARGET:-}
    volumes:
      - {type: bind, source: "${DQ_PROJECT:-.}", target: /project}
    ports: ["127.0.0.1:3100:3100"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen('http://127.0.0.1:3100/static/review.css')

volumes:
  postgres:
  logs:
  models:
