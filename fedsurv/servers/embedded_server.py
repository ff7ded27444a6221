"""A Prefect server on an inherited socket, which stops when its standard input closes.

That also happens when the process that started it is killed, so no server is ever left behind.
"""

import socket
import sys
import threading

import uvicorn

from fedsurv.servers.prefect_server import load_app


def main(descriptor: int) -> None:
    config = uvicorn.Config(load_app(ephemeral=True), log_level="error", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)

    def stop_with_parent() -> None:
        sys.stdin.read()
        server.should_exit = True

    threading.Thread(target=stop_with_parent, daemon=True).start()
    server.run(sockets=[socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    main(int(sys.argv[1]))
