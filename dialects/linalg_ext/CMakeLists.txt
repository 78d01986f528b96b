flowir_add_dialect(linalg_ext TD LinalgExtOps.td SOURCES LinalgExtOps.cpp)
