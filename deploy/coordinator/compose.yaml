# The coordinator's host. FEDSURV_FOLDER holds study.yaml and belongs to user 10001.
name: fedsurv-coordinator

services:
  coordinator:
    image: fedsurv
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    command: [up, study.yaml, --prefect-port, "4200", --s3-port, "9000"]
    volumes:
      - ${FEDSURV_FOLDER:?the folder that holds study.yaml}:/srv/fedsurv
    # The servers listen on loopback, which only the proxy shares.
    network_mode: service:proxy
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 40s
    restart: unless-stopped

  proxy:
    image: caddy:2
    environment:
      FEDSURV_PREFECT_HOST: ${FEDSURV_PREFECT_HOST:?the public name of the Prefect server}
      FEDSURV_S3_HOST: ${FEDSURV_S3_HOST:?the public name of the store}
      FEDSURV_TLS: ${FEDSURV_TLS:-internal}
    ports: ["443:443"]
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - certificates:/data
    restart: unless-stopped

volumes:
  certificates:
