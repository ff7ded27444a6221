# A hospital's host. It publishes no port. FEDSURV_FOLDER holds study.yaml, sites/ and the data,
# and belongs to user 10001.
name: fedsurv-site

services:
  site:
    image: fedsurv
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    command: [site, serve, "sites/${FEDSURV_SITE:?the name of this site}.yaml"]
    env_file: ${FEDSURV_CREDENTIALS:?the file from fedsurv credentials grant}
    volumes:
      - ${FEDSURV_FOLDER:?the folder that holds study.yaml}:/srv/fedsurv
    # On the host network the container is subject to firewall.nft, which goes by user id.
    network_mode: host
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
