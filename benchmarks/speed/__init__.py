"""The parts of `python -m benchmarks`. Each is a function that prints tables; `smoke` shrinks its inputs."""
