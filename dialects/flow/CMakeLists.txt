flowir_add_dialect(flow TD FlowOps.td SOURCES FlowOps.cpp)
