"""The `sched` dialect: named blocks with declared read and write regions."""

from flowir.dialects._sched_ops_gen import *  # noqa: F403
