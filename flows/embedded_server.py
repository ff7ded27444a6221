"""A Prefect server on an inherited socket, which stops when its standard input closes.

That also happens when the process that started it is killed, so no server is ever left behind.
"""

import gc
import socket
import sys
import threading

import uvicorn


def main(descriptor: int) -> None:
    # Nearly all that is made while loading stays for good, so looking for garbage in it is wasted time.
    gc.disable()
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=True, final=True)
    gc.freeze()
    gc.enable()
    config = uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)

    def stop_with_parent() -> None:
        sys.stdin.read()
        server.should_exit = True

    threading.Thread(target=stop_with_parent, daemon=True).start()
    server.run(sockets=[socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    main(int(sys.argv[1]))
