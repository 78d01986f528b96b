flowir_add_dialect(mem TD MemOps.td SOURCES MemDialect.cpp)
