#include "memory/vector_table.hpp"

constinit const tensorbus::vectors::VectorSet tensorbus::vectors::baseline = make_set();
