flowir_add_dialect(sched TD SchedOps.td SOURCES SchedOps.cpp)
