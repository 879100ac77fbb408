// The argument of the strided copy kernel. The host compiles this file too.

#define TB_COPY_AXES 8

// Axes run from the innermost outwards. Strides count bytes.
struct tb_copy_plan {
  tb_u64 words;
  tb_u64 length[TB_COPY_AXES];
  tb_i64 destination_stride[TB_COPY_AXES];
  tb_i64 source_stride[TB_COPY_AXES];
  tb_u32 axes;
  // The width of one access, or 0 to convert each element from one format to the other.
  tb_u32 word_bytes;
  tb_u32 destination_format;
  tb_u32 source_format;
};
