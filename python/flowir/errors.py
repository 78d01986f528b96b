"""The exceptions that FlowIR raises. Importing them does not load MLIR."""


class FlowIRError(Exception):
    """The base of FlowIR's own errors."""


class CompileError(FlowIRError):
    """Something is wrong with the program. The message has `file:line:col` and the cause."""


class ExecutionError(FlowIRError):
    """A call failed: an assertion, an index out of range, no memory or no device."""


class ScheduleError(FlowIRError):
    """A schedule primitive was refused. The IR is as it was."""


class LoadError(FlowIRError):
    """A file is not a whole artifact, is from a newer format, or needs another CPU."""
