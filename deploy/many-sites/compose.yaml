# Prefect's own image on PostgreSQL, on the host's loopback. The store is an S3 service that you already
# have, which the study file names under `store`.
name: fedsurv-many-sites

services:
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${FEDSURV_DATABASE_PASSWORD:?letters and digits, as from openssl rand -hex 20}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s
    restart: unless-stopped

  prefect:
    image: prefecthq/prefect:3.10.0-python3.11
    command: [prefect, server, start, --host, 127.0.0.1, --port, "4200"]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${FEDSURV_DATABASE_PASSWORD}@127.0.0.1:5432/prefect
      PREFECT_SERVER_API_AUTH_STRING: ${FEDSURV_PREFECT_AUTH:?user:password}
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: ""
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      DO_NOT_TRACK: "1"
    network_mode: host
    depends_on:
      database: { condition: service_healthy }
    restart: unless-stopped

  worker:
    image: fedsurv
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    command: [worker, study.yaml]
    environment:
      FEDSURV_PREFECT_URL: http://127.0.0.1:4200/api
      FEDSURV_PREFECT_AUTH: ${FEDSURV_PREFECT_AUTH}
      FEDSURV_S3_ACCESS_KEY: ${FEDSURV_S3_ACCESS_KEY:?the coordinator key}
      FEDSURV_S3_SECRET_KEY: ${FEDSURV_S3_SECRET_KEY:?the coordinator secret}
    volumes:
      - ${FEDSURV_FOLDER:?the folder that holds study.yaml}:/srv/fedsurv
    network_mode: host
    init: true
    restart: unless-stopped

volumes:
  database:
