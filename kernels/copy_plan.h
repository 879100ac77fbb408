// What the host tells the kernels that copy and reduce. The host compiles this file too.

// The contiguous run, and four strided axes.
#define TB_COPY_AXES 5
// A tile spans this many of the innermost axes, and one index of each other.
#define TB_TILE_AXES 3

// A piece's base is one of these, or an index into the run's table of bases.
#define TB_BASE_ABSOLUTE 0xffffffffU
#define TB_BASE_STAGING 0xfffffffeU

// Strides count bytes. The axis is cut into `tiles` parts of `step` indices, the last maybe short.
struct tb_copy_axis {
  tb_i64 destination;
  tb_i64 source;
  tb_u64 length;
  tb_u32 step;
  tb_u32 tiles;
};

// A strided box. In a table, a reduction has one for each source, and only the first has tiles.
struct tb_copy_piece {
  // From the run outwards. The run counts elements if the formats differ, and otherwise bytes.
  struct tb_copy_axis axes[TB_COPY_AXES];
  tb_i64 destination_offset;
  tb_i64 source_offset;
  tb_u32 destination_base;
  tb_u32 source_base;
  tb_u32 first_tile;
  tb_u32 sources;
  tb_u8 destination_format;
  tb_u8 source_format;
  // Of a reduction: a ReduceOp, DLPack's code for its elements, and their width.
  tb_u8 operation;
  tb_u8 type_code;
  tb_u32 element_bytes;
};

// One launch's part of a table.
struct tb_tile_range {
  tb_u32 first;
  tb_u32 count;
  // Entry n of the table's directory is the piece that has tile n << shift.
  tb_u32 shift;
};
