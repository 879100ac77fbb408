#pragma once

/// The kernel dialect's types, for any device whose compiler takes C++. It is a macro so that a
/// plugin can join it to its own literal.
#define TB_DIALECT_TYPES                 \
  "typedef unsigned char tb_u8;\n"       \
  "typedef unsigned short tb_u16;\n"     \
  "typedef unsigned int tb_u32;\n"       \
  "typedef unsigned long long tb_u64;\n" \
  "typedef int tb_i32;\n"                \
  "typedef long long tb_i64;\n"          \
  "struct alignas(16) tb_u128 { tb_u64 low, high; };\n"
