// The dialect's primitives in OpenCL C.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#else
#define TB_NO_F64
#endif

#if defined(cl_khr_int64_base_atomics) && defined(cl_khr_int64_extended_atomics)
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
#else
#define TB_NO_ATOMICS_64
#endif

// A kernel may reach only the allocations that its launch names.
#define TB_NO_INDIRECT_ADDRESSES

typedef char tb_i8;
typedef uchar tb_u8;
typedef short tb_i16;
typedef ushort tb_u16;
typedef int tb_i32;
typedef uint tb_u32;
typedef long tb_i64;
typedef ulong tb_u64;
typedef float tb_f32;

typedef struct tb_f16 {
  tb_u16 bits;
} tb_f16;
typedef struct tb_bf16 {
  tb_u16 bits;
} tb_bf16;
typedef struct __attribute__((aligned(16))) tb_u128 {
  tb_u64 low, high;
} tb_u128;

#define TB_GLOBAL __global
#define TB_LOCAL __local
#define TB_SHARED __local
#define TB_FUNCTION static inline

// The prefix lets a kernel have the name of a built-in function, such as dot. A launch can size
// local memory only through a parameter.
#define TB_KERNEL(name, ...) \
  __kernel void tb_kernel_##name(__local ulong2* tb_dynamic_shared, ##__VA_ARGS__)
#define TB_DYNAMIC_SHARED(type, name) __local type* const name = (__local type*)tb_dynamic_shared

TB_FUNCTION tb_u32 tb_thread_index(int axis) { return (tb_u32)get_local_id(axis); }
TB_FUNCTION tb_u32 tb_block_size(int axis) { return (tb_u32)get_local_size(axis); }
TB_FUNCTION tb_u32 tb_block_index(int axis) { return (tb_u32)get_group_id(axis); }
TB_FUNCTION tb_u32 tb_block_count(int axis) { return (tb_u32)get_num_groups(axis); }

TB_FUNCTION void tb_barrier(void) { barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE); }

// The fence of OpenCL C 1.2 need reach no further than the block, and NVIDIA's does not.
TB_FUNCTION void tb_fence(void) {
#if defined(__NV_CL_C_VERSION)
  asm volatile("membar.gl;" ::: "memory");
#elif __OPENCL_C_VERSION__ >= 200
  atomic_work_item_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE, memory_order_seq_cst,
                         memory_scope_device);
#else
  mem_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
#endif
}

// Only this spelling covers both 32 and 64 bits.
#pragma OPENCL EXTENSION cl_khr_global_int32_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_global_int32_extended_atomics : enable
#pragma OPENCL EXTENSION cl_khr_local_int32_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_local_int32_extended_atomics : enable
#define tb_atomic_add atom_add
#define tb_atomic_min atom_min
#define tb_atomic_max atom_max
#define tb_atomic_and atom_and
#define tb_atomic_or atom_or
#define tb_atomic_xor atom_xor
#define tb_atomic_exchange atom_xchg
#define tb_atomic_compare_exchange atom_cmpxchg

TB_FUNCTION tb_u32 tb_bits_from_f32(tb_f32 x) { return as_uint(x); }
TB_FUNCTION tb_f32 tb_f32_from_bits(tb_u32 x) { return as_float(x); }

#ifndef TB_NO_F64
typedef double tb_f64;
TB_FUNCTION tb_u64 tb_bits_from_f64(tb_f64 x) { return as_ulong(x); }
TB_FUNCTION tb_f64 tb_f64_from_bits(tb_u64 x) { return as_double(x); }
#endif

#define TB_MATH_F32(name) name
#define TB_MATH_F64(name) name
#define TB_NATIVE_RSQRT
