"""The largest input that fedsurv accepts. Each limit lies well above real use."""

MAX_SITES = 500
MAX_ROWS = 10_000_000
MAX_COLUMNS = 60_000
MAX_FEATURES = 30_000
MAX_LEVELS = 255
"""A tree sees a category as one byte, and one value of it means missing."""
MAX_SUBGROUPS = 30
MAX_DATA_BYTES = 8 * 2**30
"""Once unpacked."""
MAX_CELLS = 1_000_000_000
MAX_CELL_CHARACTERS = 1_000_000
MAX_WORKBOOK_BYTES = 512 * 2**20
MAX_WORKBOOK_CELLS = 20_000_000
MAX_YAML_BYTES = 16 * 2**20
MAX_ROWS_ABOVE_HEADER = 100
MAX_ENDPOINTS = 9
