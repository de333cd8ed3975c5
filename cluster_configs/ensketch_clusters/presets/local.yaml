# Worker processes on this machine, behind TLS on loopback.
# Copy the keys that you want to change into your own file and pass it as --cluster FILE.
ensketch:
  stall-timeout: 60s        # give up after this long with every worker paused or lost
  local:
    cores: null             # tasks that run at once; null is one for each core
    processes: null         # null is one for each of those tasks
    memory: null            # for all workers together; null is the machine's
    local-directory: null   # where workers spill; null is the system's temporary folder
