// Indices that follow from the four that a plugin's runtime source gives.

// A thread's number in its block, with x running fastest.
TB_FUNCTION tb_u32 tb_thread_rank(void) {
  return (tb_thread_index(2) * tb_block_size(1) + tb_thread_index(1)) * tb_block_size(0) +
         tb_thread_index(0);
}

TB_FUNCTION tb_u32 tb_block_threads(void) {
  return tb_block_size(0) * tb_block_size(1) * tb_block_size(2);
}

TB_FUNCTION tb_u64 tb_global_index(int axis) {
  return (tb_u64)tb_block_index(axis) * tb_block_size(axis) + tb_thread_index(axis);
}

TB_FUNCTION tb_u64 tb_global_size(int axis) {
  return (tb_u64)tb_block_count(axis) * tb_block_size(axis);
}

TB_FUNCTION tb_u32 tb_lane(void) { return tb_thread_rank() % TB_WARP_WIDTH; }

// A block's last warp may be short.
TB_FUNCTION tb_u32 tb_warp_lanes(void) {
  const tb_u32 rest = tb_block_threads() - (tb_thread_rank() - tb_lane());
  return rest < TB_WARP_WIDTH ? rest : TB_WARP_WIDTH;
}
