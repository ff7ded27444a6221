# The coordinator's host. FEDSURV_FOLDER holds study.yaml and belongs to user 10001.
name: fedsurv-coordinator

services:
  coordinator:
    image: fedsurv
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    command: [up, study.yaml, --prefect-port, "4200", --s3-port, "9000"]
    volumes:
      - ${FEDSURV_FOLDER:?the folder that holds study.yaml}:/srv/fedsurv
    # Both servers listen on the host's loopback, so an SSH tunnel reaches the UI and nothing else does.
    network_mode: host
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
      FEDSURV_S3_HOST: ${FEDSURV_S3_HOST:?the public name of the store}
      FEDSURV_TLS: ${FEDSURV_TLS:-internal}
    network_mode: host
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - certificates:/data
    restart: unless-stopped

volumes:
  certificates:
