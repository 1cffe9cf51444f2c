import os
import signal


def main() -> None:
    # Until the commands are loaded there is nothing to stop in order, and no use for a traceback.
    signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    from sdflmq_pso import cli

    cli.main()


if __name__ == "__main__":
    main()
