"""How a coordinator asks and a site answers, the same in memory, over a folder and over S3."""
