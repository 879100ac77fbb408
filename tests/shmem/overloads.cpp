// The C11 generic names are overloads in C++.
#include "one_sided.c"  // NOLINT(bugprone-suspicious-include)
