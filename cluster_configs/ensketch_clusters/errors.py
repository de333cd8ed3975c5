"""The error that a cluster's failure becomes."""


class ClusterError(RuntimeError):
    """The workers or the batch system failed, and the message says how."""
