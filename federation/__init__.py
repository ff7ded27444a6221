"""The statistics and their messages. Nothing here knows Prefect or S3."""
