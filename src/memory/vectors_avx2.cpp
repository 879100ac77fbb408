#include "memory/vector_table.hpp"

constinit const tensorbus::vectors::VectorSet tensorbus::vectors::avx2 = make_set();
