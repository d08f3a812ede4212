"""Every speed figure of docs/benchmarks.md, from one run. Needs PostgreSQL and wrk."""

import os
import subprocess
import sys

# The first two slow current numpy down; the last would have every import compile its source again.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")


def run(module, **settings):
    environment = {name: value for name, value in os.environ.items() if name not in UNSET}
    subprocess.run([sys.executable, "-m", f"benchmarks.{module}"], env=environment | settings, check=True)


print("| Work | Ours | Peer | Ratio | Target |\n|---|---|---|---|---|", flush=True)
for module in "serving", "replay", "middleware":
    run(module)
print(flush=True)
run("regression")
