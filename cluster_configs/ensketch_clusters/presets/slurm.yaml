# Slurm.
# Copy the keys that you want to change into your own file and pass it as --cluster FILE.
# Any other key that dask-jobqueue has under jobqueue.slurm works too.
jobqueue:
  slurm:
    name: ensketch
    cores: 8                        # of one job
    memory: 16GiB                   # of one job
    processes: null                 # null is one for each core
    walltime: "01:00:00"            # workers retire a little earlier and are replaced
    queue: null                     # the partition; null is the site's default
    account: null
    interface: null                 # such as ib0; null finds the host's own address
    local-directory: null           # where workers spill, such as $TMPDIR
    log-directory: ensketch-logs
    shared-temp-directory: ~/.cache/ensketch  # for the TLS keys; every node must see it
    job-script-prologue: []         # shell lines, such as "module load python"
    job-extra-directives: []        # such as "--constraint=ib"

ensketch:
  jobs: null                        # worker jobs; null is 1, or none for `ensketch submit`
  stall-timeout: 60s                # give up after this long with every worker paused or lost
  driver:                           # the job that `ensketch submit` starts beside worker jobs
    cores: 2
    memory: 8GiB
    walltime: "12:00:00"            # it must outlast the workers' time in the queue
