#include "memory/vector_table.hpp"

constinit const tensorbus::vectors::VectorSet tensorbus::vectors::avx512 = make_set();
