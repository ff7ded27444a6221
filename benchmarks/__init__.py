"""Scripts that measure fedsurv. Run one as `python -m benchmarks.NAME`."""
