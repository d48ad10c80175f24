"""Runs a command, and prints its wall seconds and the peak resident memory of its largest process."""
import json
import os
import subprocess
import sys
import time

start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(json.dumps({"seconds": time.perf_counter() - start, "peakMiB": usage.ru_maxrss / 1024}))
sys.exit(os.waitstatus_to_exitcode(status))
