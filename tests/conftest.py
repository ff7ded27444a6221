import os

from hypothesis import settings

pytest_plugins = ["tests.services.plugin"]

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    DO_NOT_TRACK="1",
    MINIO_UPDATE="off",
)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
