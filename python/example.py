import sys
import uuid

import sublet

with sublet.Grid(sys.argv[1]) as grid:
    job = grid.place(uuid.uuid4().hex, "physics", cpus=1, wait=60)
    job = grid.wait(job)
    print(job.site)  # Run it there.
    grid.finish(job)
