"""Runs `ope-beam evaluate` on the start of the log of scale_log.py, and prints what it took as JSON. Needs Linux.

Usage: python scale.py LOG MILLIONS OUTPUT [--cluster FLINK_RUN_DIR [--kill-after CPU_SECONDS]] [FLAG...]

Other work on the machine stretches wall time, so runs are compared by the CPU time of all their processes.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from scale_log import file_of

POLL_SECONDS = 1
GB = 1e9
COMMAND = "command"
PYTHON_GROUPS = (COMMAND, "worker-pool")  # the others are the runner's


class Process(NamedTuple):
    group: int
    cpu_seconds: float
    resident_bytes: int


def processes():
    """By id."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # it has just ended
            fields = path.read_text().rpartition(")")[2].split()  # see proc_pid_stat(5); this starts at field 3
            seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
            found[path.parent.name] = Process(int(fields[2]), seconds, int(fields[21]) * os.sysconf("SC_PAGE_SIZE"))
    return found


def bytes_in(folder):
    total = 0
    for top, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.stat(os.path.join(top, name)).st_blocks * 512
    return total


class Meter:
    """Watches some process groups, which it knows by name, and a folder."""

    def __init__(self, folder):
        self.folder = folder
        self.names = {}
        self.before = processes()
        self.cpu = {}  # by the group's name and the process
        self.peak_memory = Counter()  # of one process, by its group's name
        self.disk_before = bytes_in(folder)
        self.peak_disk = 0
        self.loads = []

    def look(self):
        for id, process in processes().items():
            name = self.names.get(process.group)
            if name:
                self.cpu[name, id] = process.cpu_seconds - (self.before[id].cpu_seconds if id in self.before else 0)
                self.peak_memory[name] = max(self.peak_memory[name], process.resident_bytes)
        self.peak_disk = max(self.peak_disk, bytes_in(self.folder) - self.disk_before)
        self.loads.append(os.getloadavg()[0])

    def figures(self):
        total = sum(self.cpu.values())
        in_python = sum(seconds for (name, _), seconds in self.cpu.items() if name in PYTHON_GROUPS)
        return {
            "cpu_seconds": round(total),
            "share_in_runner": round(1 - in_python / total, 2),
            "peak_gb": {name: round(size / GB, 2) for name, size in sorted(self.peak_memory.items())},
            "disk_growth_gb": round(self.peak_disk / GB, 2),
            "mean_load": round(sum(self.loads) / len(self.loads), 1),
        }


def measure(command, meter, cluster, kill_after):
    began = time.monotonic()
    figures = {}
    job = subprocess.Popen(command, stdout=subprocess.DEVNULL, process_group=0)
    meter.names[job.pid] = COMMAND
    try:
        while not os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            meter.look()
            if kill_after and not figures and sum(meter.cpu.values()) > kill_after:
                pid_file = cluster / "pids" / "taskmanager-1"
                os.killpg(int(pid_file.read_text()), signal.SIGKILL)
                pid_file.unlink()
                figures["killed_at_seconds"] = round(time.monotonic() - began)
            time.sleep(POLL_SECONDS)
    except BaseException:
        job.terminate()
        raise
    meter.look()
    _, status, usage = os.wait4(job.pid, 0)
    if status:
        sys.exit(f"The job ended with status {os.waitstatus_to_exitcode(status)}.")
    meter.peak_memory[COMMAND] = usage.ru_maxrss * 1024  # exact, where the others are sampled
    return figures | {"seconds": round(time.monotonic() - began)} | meter.figures()


def main():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("log", type=Path)
    parser.add_argument("millions", type=int)
    parser.add_argument("output", type=Path)
    parser.add_argument("--cluster", type=Path)
    parser.add_argument("--kill-after", type=float)
    arguments, flags = parser.parse_known_args()

    log = arguments.log.resolve()
    spill = log / "spill"
    spill.mkdir(exist_ok=True)
    files = [file_of(log, number) for number in range(arguments.millions)]
    settings = [f"--policy=new={log}/policy.parquet", "--segment=country", "--discount=0.95", f"--spill-dir={spill}"]
    output = [f"--output={arguments.output}", "--overwrite"]
    command = [sys.executable, "-m", "ope_beam", "evaluate", *files, *settings, *output, *flags]

    meter = Meter(arguments.cluster or spill)
    if arguments.cluster:
        meter.names = {int(file.read_text()): file.name for file in (arguments.cluster / "pids").iterdir()}
    figures = measure(command, meter, arguments.cluster, arguments.kill_after)
    print(json.dumps({"run": arguments.output.name, "million_steps": arguments.millions} | figures))


if __name__ == "__main__":
    main()
