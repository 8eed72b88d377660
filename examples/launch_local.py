"""Runs a multi-host script as several real JAX processes on this machine's CPU.

python launch_local.py --hosts 2 train_lm.py --data ... --checkpoints ...
"""

import argparse
import contextlib
import os
import runpy
import signal
import socket
import subprocess
import sys
import time


@contextlib.contextmanager
def launch(command, hosts, devices=1, **popen_options):
    """Gives the processes, and kills those that are left at the end."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    processes = []
    try:
        for host in range(hosts):
            setup = f"--hosts={hosts}", f"--devices={devices}", f"--be={host}", f"--port={port}"
            arguments = [sys.executable, __file__, *setup, *map(str, command)]
            processes.append(subprocess.Popen(arguments, **popen_options))
        yield processes
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            process.wait()


def wait(processes):
    """The first failure's exit code, or 0. The others would wait for a failed host for minutes."""
    while True:
        codes = [process.poll() for process in processes]
        if any(codes) or None not in codes:
            return next(filter(None, codes), 0)
        time.sleep(0.05)


def be_host(args):
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax

    jax.config.update("jax_num_cpu_devices", args.devices)
    address = f"127.0.0.1:{args.port}"
    jax.distributed.initialize(
        address,
        args.hosts,
        args.be,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    sys.argv = args.command
    sys.path[0] = os.path.dirname(os.path.abspath(args.command[0]))
    runpy.run_path(args.command[0], run_name="__main__")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=2)
    parser.add_argument("--devices", type=int, default=1, help="CPU devices on each host")
    parser.add_argument("--be", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, help=argparse.SUPPRESS)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the script and its arguments")
    args = parser.parse_args()
    if not args.command:
        parser.error("name the script to run")
    if args.be is not None:
        be_host(args)
    else:
        # JAX's processes take SIGTERM as notice of a preemption, so they would outlive this one.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
        with launch(args.command, args.hosts, args.devices) as started:
            sys.exit(wait(started))
