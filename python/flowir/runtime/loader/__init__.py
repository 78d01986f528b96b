"""Link object files in memory, so that running a program needs no system tool and no LLVM."""
