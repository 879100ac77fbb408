// The terms of a checksum, in the kernel dialect. The host compiles this file too.

// A range's checksum is the sum of this over its little-endian words of 8 bytes, the last padded
// with zeros, and over its length taken as the word before the first. Every step can be undone, so
// a change to one word always shows. The multipliers are SplitMix64's.
TB_FUNCTION tb_u64 tb_mix(tb_u64 word, tb_u64 index) {
  word += index * 0x9e3779b97f4a7c15UL;
  word = (word ^ word >> 30U) * 0xbf58476d1ce4e5b9UL;
  word = (word ^ word >> 27U) * 0x94d049bb133111ebUL;
  return word ^ word >> 31U;
}
