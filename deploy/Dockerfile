# One image for the coordinator and for a hospital. From the repository's root:
#   docker build --file deploy/Dockerfile --tag fedsurv .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/fedsurv \
 && /opt/fedsurv/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source
# MinIO is fetched now, so that a running container downloads nothing.
RUN XDG_CACHE_HOME=/tmp/cache /opt/fedsurv/bin/python -c \
    "from fedsurv.servers.programs import find_program; find_program('minio', 'minio-server')" \
 && cp /tmp/cache/fedsurv/minio/bin/minio /opt/fedsurv/bin/

FROM python:3.11-slim
COPY --from=build /opt/fedsurv /opt/fedsurv
RUN useradd --uid 10001 --create-home --home-dir /srv/fedsurv fedsurv
# Compiled kernels are kept on the mounted folder, since the image is read-only.
ENV PATH=/opt/fedsurv/bin:$PATH NUMBA_CACHE_DIR=/srv/fedsurv/.cache/numba
USER fedsurv
WORKDIR /srv/fedsurv
ENTRYPOINT ["fedsurv"]
