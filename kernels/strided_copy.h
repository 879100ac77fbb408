// Copies a strided box, in the kernel dialect. It follows copy_plan.h.

#define TB_MOVE(type) *(TB_GLOBAL type*)to = *(TB_GLOBAL const type*)from

TB_FUNCTION void tb_move_word(TB_GLOBAL tb_u8* to, TB_GLOBAL const tb_u8* from, tb_u32 bytes) {
  switch (bytes) {
    case 16: TB_MOVE(tb_u128); break;
    case 8: TB_MOVE(tb_u64); break;
    case 4: TB_MOVE(tb_u32); break;
    case 2: TB_MOVE(tb_u16); break;
    default: TB_MOVE(tb_u8); break;
  }
}

TB_FUNCTION void tb_convert_element(TB_GLOBAL tb_u8* to, TB_GLOBAL const tb_u8* from,
                                    tb_u32 to_format, tb_u32 from_format) {
  const tb_u32 value = from_format == TB_FORMAT_FLOAT32 ? *(TB_GLOBAL const tb_u32*)from
                                                        : *(TB_GLOBAL const tb_u16*)from;
  const tb_u32 result = tb_convert(value, from_format, to_format);
  if (to_format == TB_FORMAT_FLOAT32) {
    *(TB_GLOBAL tb_u32*)to = result;
  } else {
    *(TB_GLOBAL tb_u16*)to = (tb_u16)result;
  }
}

TB_KERNEL(tb_strided_copy, TB_GLOBAL tb_u8* destination, TB_GLOBAL const tb_u8* source,
          struct tb_copy_plan plan) {
  for (tb_u64 word = tb_global_index(0); word < plan.words; word += tb_global_size(0)) {
    TB_GLOBAL tb_u8* to = destination;
    TB_GLOBAL const tb_u8* from = source;
    tb_u64 rest = word;
    for (tb_u32 axis = 0; axis < plan.axes; ++axis) {
      const tb_i64 index = (tb_i64)(rest % plan.length[axis]);
      rest /= plan.length[axis];
      to += index * plan.destination_stride[axis];
      from += index * plan.source_stride[axis];
    }
    if (plan.word_bytes != 0) {
      tb_move_word(to, from, plan.word_bytes);
    } else {
      tb_convert_element(to, from, plan.destination_format, plan.source_format);
    }
  }
}
