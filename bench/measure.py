"""Runs a command. Prints its wall and CPU seconds, those of its main thread, and the peak memory of its largest process."""
import json
import os
import subprocess
import sys
import time

# With this set, every Node process first spends some 80 ms on reading certificates.
os.environ.pop("NODE_EXTRA_CA_CERTS", None)

start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
# Until it is reaped, a process that has ended keeps its first thread's entry.
os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
seconds = time.perf_counter() - start
with open(f"/proc/{child.pid}/task/{child.pid}/schedstat") as statistics:
    main_seconds = int(statistics.read().split()[0]) / 1e9
_, status, usage = os.wait4(child.pid, 0)
cpu_seconds = usage.ru_utime + usage.ru_stime
figures = {"seconds": seconds, "cpuSeconds": cpu_seconds, "mainSeconds": main_seconds, "peakMiB": usage.ru_maxrss / 1024}
print(json.dumps(figures))
sys.exit(os.waitstatus_to_exitcode(status))
