/* The interface between tensorbus and one type of device. Plain C.
 *
 * A plugin is a shared library that exports tb_plugin_entry(). Structures start with their size and
 * only grow, at the end. Any entry may be called from any thread, and names its device by an index
 * below the count that initialize() gave. A null stream is the device's default stream. Pointers
 * passed to an entry are borrowed for the call, unless its comment says otherwise. */
#ifndef TENSORBUS_PLUGIN_H
#define TENSORBUS_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TB_PLUGIN_ABI_MAJOR 1
#define TB_PLUGIN_ABI_MINOR 0

/* After any failure, last_error() says why. */
typedef int32_t tb_status;
enum {
  TB_OK = 0,
  TB_NOT_READY = 1, /* from query_event only; not a failure */
  TB_INVALID_ARGUMENT = 2,
  TB_OUT_OF_MEMORY = 3,
  TB_UNSUPPORTED = 4,
  TB_NOT_FOUND = 5,
  TB_DEVICE_ERROR = 6
};

typedef int32_t tb_direction;
enum { TB_HOST_TO_DEVICE = 0, TB_DEVICE_TO_HOST = 1, TB_DEVICE_TO_DEVICE = 2 };

typedef int32_t tb_access;
enum {
  TB_ACCESS_READ = 0,
  TB_ACCESS_WRITE = 1,
  TB_ACCESS_COPY_ON_WRITE = 2 /* asked of the host only */
};

typedef int32_t tb_memory_kind;
enum { TB_MEMORY_UNKNOWN = 0, TB_MEMORY_PINNED = 1, TB_MEMORY_MANAGED = 2, TB_MEMORY_DEVICE = 3 };

/* The library zeroes each structure that a plugin fills, and sets its size. A plugin writes no
 * field beyond that size. */
typedef struct tb_device_properties {
  uint64_t size;
  uint8_t uuid[16]; /* names the physical device in every process */
  char model[128];
  uint64_t memory_bytes;
  uint64_t shared_granularity; /* shared memory comes in multiples of this; 0 if it has none */

  /* For kernels; 0 if it has none. The library refuses a launch beyond them. */
  uint64_t max_shared_bytes_per_block; /* static and dynamic together */
  uint32_t max_threads_per_block;
  uint32_t max_threads_per_multiprocessor;
  uint32_t max_blocks_per_multiprocessor;
  uint32_t multiprocessor_count;
  uint32_t max_grid[3];
  uint32_t max_block[3];
  uint32_t warp_width; /* a power of two; 1 if threads cannot exchange registers */
  uint32_t reserved;
} tb_device_properties;

typedef struct tb_pointer_info {
  uint64_t size;
  tb_memory_kind kind;
  int32_t device;
  void* base; /* the allocation or reservation around the pointer; null if not known */
  uint64_t bytes;
} tb_pointer_info;

/* Names an allocation in another process for as long as its owner lives and keeps it. */
typedef struct tb_ipc_handle {
  uint8_t bytes[64];
} tb_ipc_handle;

typedef struct tb_export {
  uint64_t size;
  void* base; /* the whole of what the descriptor or the handle stands for */
  uint64_t bytes;
  int64_t descriptor; /* for map(), owned by the library; or -1, and then the handle is set */
  tb_ipc_handle handle;
} tb_export;

/* Takes output of any length. Each write appends. */
typedef struct tb_sink {
  void* context;
  void (*write)(void* context, const void* data, size_t bytes);
} tb_sink;

typedef struct tb_compilation {
  uint64_t size;
  const char* source; /* the runtime source, the rest of the dialect, then the user's source */
  uint64_t option_count;
  const char* const* options; /* the user's, a word each; every compiler takes -DNAME=VALUE */
  const tb_sink* image;       /* for load_module(), in any process that has this compiler */
  const tb_sink* log;         /* errors and warnings */
} tb_compilation;

typedef uint8_t tb_parameter_kind;
enum {
  TB_PARAMETER_UNKNOWN = 0,
  TB_PARAMETER_VALUE = 1,
  TB_PARAMETER_POINTER = 2,
  TB_PARAMETER_CONST_POINTER = 3
};

/* Zero in any field means that the plugin cannot tell. This structure never grows. */
typedef struct tb_parameter {
  uint32_t bytes;
  tb_parameter_kind kind;
  /* DLPack's code and bits for the value, or for what is pointed to. A value with no bits is a
   * structure, so give no kind for one whose type is unknown. */
  uint8_t type_code;
  uint8_t type_bits;
  uint8_t reserved;
} tb_parameter;

typedef struct tb_kernel_info {
  uint64_t size;
  void* kernel; /* for launch(); the module owns it */
  /* The rest is optional. */
  const tb_parameter* parameters; /* the module owns them; not null if the count is known */
  uint64_t parameter_count;
  uint64_t static_shared_bytes;
  uint64_t max_threads_per_block; /* if this kernel's limit is below the device's */
} tb_kernel_info;

typedef struct tb_launch {
  uint64_t size;
  uint32_t grid[3]; /* counts blocks; never zero */
  uint32_t block[3];
  uint64_t shared_bytes; /* for TB_DYNAMIC_SHARED, aligned to 16 bytes */
  void* stream;
  uint64_t argument_count;
  void* const* arguments; /* each points to one argument's value */
  const size_t* argument_bytes;
  const tb_parameter_kind* argument_kinds; /* TB_PARAMETER_VALUE or TB_PARAMETER_POINTER */
} tb_launch;

typedef int32_t tb_flag_action;
enum {
  TB_FLAG_CLEAR = 0, /* writes 0 to its first 32 bits */
  TB_FLAG_SET = 1,   /* writes 1 to them */
  TB_FLAG_WAIT = 2   /* until its 64 bits, which are below 2^63, are not zero */
};

/* A flag is 8 aligned bytes from register_host(), at their address on the device. The host releases
 * a stream for good through its last 32 bits. This structure never grows. */
typedef struct tb_flag_step {
  void* flag;
  tb_flag_action action;
  int32_t reserved;
} tb_flag_step;

typedef struct tb_plugin {
  uint64_t size;
  uint32_t abi_major;
  uint32_t abi_minor;
  const char* type; /* the "cuda" of "cuda:0": lower-case letters, digits and '_' */

  /* DLPack's device types for its device, pinned and managed memory; 0 where there is none. */
  int32_t dlpack_device;
  int32_t dlpack_pinned;
  int32_t dlpack_managed;
  int32_t reserved;

  /* ---- Required ---- */

  /* Why this thread's last call failed. The plugin owns the text, until the thread's next call. */
  const char* (*last_error)(void);
  /* Starts the driver. Called once, when a device of this type is first needed. */
  tb_status (*initialize)(int32_t* device_count);
  tb_status (*describe)(int32_t device, tb_device_properties* properties);
  tb_status (*free_memory)(int32_t device, uint64_t* bytes);

  tb_status (*allocate)(int32_t device, uint64_t bytes, void** address);
  tb_status (*deallocate)(int32_t device, void* address);
  /* Queued. The memory on both sides stays valid until the stream has passed the copy. */
  tb_status (*copy)(int32_t device, void* destination, const void* source, uint64_t bytes,
                    tb_direction direction, void* stream);
  tb_status (*fill)(int32_t device, void* destination, uint8_t value, uint64_t bytes, void* stream);

  /* A new stream does not wait for the default one. */
  tb_status (*create_stream)(int32_t device, void** stream);
  tb_status (*destroy_stream)(int32_t device, void* stream);
  tb_status (*create_event)(int32_t device, void** event);
  tb_status (*destroy_event)(int32_t device, void* event);
  tb_status (*record_event)(int32_t device, void* event, void* stream);
  /* TB_OK once the recorded work has ended, else TB_NOT_READY. Never blocks. */
  tb_status (*query_event)(int32_t device, void* event);
  tb_status (*stream_wait_event)(int32_t device, void* stream, void* event);
  tb_status (*synchronize_stream)(int32_t device, void* stream);
  tb_status (*synchronize_device)(int32_t device);

  /* ---- Optional: null where the device cannot ---- */

  /* The device that this thread has selected in the vendor's own API. Both or neither: without
   * them, the library keeps each thread's choice. */
  tb_status (*current_device)(int32_t* device);
  tb_status (*set_current_device)(int32_t device);
  /* Records all the work that this process has queued on the device, on every stream. */
  tb_status (*record_device_event)(int32_t device, void* event);
  /* May be called before initialize(), and must not start the driver. Memory that is not this
   * plugin's is TB_MEMORY_UNKNOWN, which is no failure. */
  tb_status (*query_pointer)(const void* address, tb_pointer_info* info);

  /* Host memory that copies reach at full speed. Both or neither. */
  tb_status (*allocate_pinned)(int32_t device, uint64_t bytes, void** address);
  tb_status (*deallocate_pinned)(int32_t device, void* address);

  /* Shared memory, which lives while any process has a descriptor or a mapping of it. All five or
   * none. The library owns the descriptors, and maps each whole, inside a reservation. */
  tb_status (*create_shared)(int32_t device, uint64_t bytes, int32_t* descriptor);
  tb_status (*reserve)(int32_t device, uint64_t bytes, void** address);
  tb_status (*unreserve)(int32_t device, void* address, uint64_t bytes);
  tb_status (*map)(int32_t device, void* address, uint64_t bytes, int32_t descriptor,
                   tb_access access);
  tb_status (*unmap)(int32_t device, void* address, uint64_t bytes);

  /* Sharing memory that the user allocated. All three or none. */
  tb_status (*export_pointer)(int32_t device, const void* address, tb_export* result);
  tb_status (*open_handle)(int32_t device, const tb_ipc_handle* handle, void** base);
  tb_status (*close_handle)(int32_t device, void* base);

  /* Kernels. All six or none. */
  /* Writes the source that defines the primitives of the kernel dialect on this device. */
  tb_status (*runtime_source)(int32_t device, const tb_sink* source);
  /* TB_INVALID_ARGUMENT if the source or an option is wrong, TB_UNSUPPORTED with no compiler. */
  tb_status (*compile)(int32_t device, const tb_compilation* compilation);
  tb_status (*load_module)(int32_t device, const void* image, size_t bytes, void** module);
  /* Called only after the launches of its kernels have ended. */
  tb_status (*unload_module)(int32_t device, void* module);
  /* TB_NOT_FOUND if the module has no such kernel. */
  tb_status (*find_kernel)(int32_t device, void* module, const char* name, tb_kernel_info* info);
  /* Queued. Several threads may launch one kernel at once. */
  tb_status (*launch)(int32_t device, void* kernel, const tb_launch* launch);

  /* Writes text that changes whenever compile() could give another image for the same input: the
   * compiler's version, the target, the plugin's own flags. Without it, nothing is cached. */
  tb_status (*identify_compiler)(int32_t device, const tb_sink* identity);
  /* The vendor's pass. It is given the user's source before every compilation, cached or not, and
   * writes the whole of what is to be compiled in its place. It should keep the line numbers. */
  tb_status (*rewrite_source)(int32_t device, const char* source, const tb_sink* rewritten);

  /* Lets kernels address whole pages of the host's shared memory, and be seen writing them while
   * they run. Both or neither. The runtime source then defines tb_fence_system() and
   * tb_nanoseconds(). */
  tb_status (*register_host)(int32_t device, void* address, uint64_t bytes, void** on_device);
  tb_status (*unregister_host)(int32_t device, void* address);
  /* Not zero if work queued on the stream is being recorded, to be replayed, rather than run. */
  tb_status (*stream_is_capturing)(int32_t device, void* stream, int32_t* capturing);

  /* Queues the steps, in order, and a graph can capture them. Whoever sees a write sees the
   * stream's earlier work, on any device. A wait leaves the device to other processes, and does not
   * spin. */
  tb_status (*queue_flags)(int32_t device, const tb_flag_step* steps, uint64_t count, void* stream);
  /* Lets the device's kernels reach the memory of the device with that UUID, which map() and
   * open_handle() then take too. It may be called again. TB_UNSUPPORTED if there is no path. */
  tb_status (*enable_peer)(int32_t device, const uint8_t uuid[16]);
} tb_plugin;

/* The one symbol that a plugin exports. The table lasts as long as the process. */
__attribute__((visibility("default"))) const tb_plugin* tb_plugin_entry(void);

#ifdef __cplusplus
}
#endif

#endif
