/* A whole plugin, for a toy device: its memory comes from malloc, its work ends before each call
 * returns, and its kernels are host code with one thread to a block. Put your driver in their
 * place.
 *
 *   cc -shared -fPIC toy.c -o plugins/toy.so
 *   TENSORBUS_PLUGIN_PATH=plugins tensorbus conform toy:0 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <tensorbus/plugin.h>
#include <unistd.h>

/* ---- The device ---- */

static const uint64_t capacity = 1 << 30;
static _Thread_local const char* reason = "";

static const char* last_error(void) { return reason; }

static tb_status fail(tb_status status, const char* why) {
  reason = why;
  return status;
}

static tb_status initialize(int32_t* device_count) {
  *device_count = 1;
  return TB_OK;
}

static tb_status describe(int32_t device, tb_device_properties* properties) {
  memcpy(properties->uuid, "toy device no. 0", sizeof properties->uuid);
  strcpy(properties->model, "Toy");
  properties->memory_bytes = capacity;
  properties->max_shared_bytes_per_block = 4096;
  properties->max_threads_per_block = properties->max_threads_per_multiprocessor = 1;
  properties->max_blocks_per_multiprocessor = properties->multiprocessor_count = 1;
  properties->warp_width = 1;
  for (int axis = 0; axis < 3; ++axis) {
    properties->max_grid[axis] = 65535;
    properties->max_block[axis] = 1;
  }
  return TB_OK;
}

/* ---- Memory ---- */

static tb_status free_memory(int32_t device, uint64_t* bytes) {
  *bytes = capacity;
  return TB_OK;
}

static tb_status allocate(int32_t device, uint64_t bytes, void** address) {
  *address = bytes <= capacity ? malloc(bytes) : NULL;
  return *address ? TB_OK : fail(TB_OUT_OF_MEMORY, "the toy has no room for that");
}

static tb_status deallocate(int32_t device, void* address) {
  free(address);
  return TB_OK;
}

static tb_status copy(int32_t device, void* destination, const void* source, uint64_t bytes,
                      tb_direction direction, void* stream) {
  memcpy(destination, source, bytes);
  return TB_OK;
}

static tb_status fill(int32_t device, void* destination, uint8_t value, uint64_t bytes,
                      void* stream) {
  memset(destination, value, bytes);
  return TB_OK;
}

/* ---- Streams and events: no work is ever pending, so they have nothing to do ---- */

static tb_status create(int32_t device, void** handle) { return allocate(device, 1, handle); }
static tb_status order(int32_t device, void* first, void* second) { return TB_OK; }
static tb_status has_ended(int32_t device, void* handle) { return TB_OK; }
static tb_status synchronize_device(int32_t device) { return TB_OK; }

/* ---- Kernels, which are optional ---- */

/* The primitives that docs/plugins.md lists. The library builds the rest of the dialect on them. */
#define TEXT(...) #__VA_ARGS__ "\n"
/* clang-format off */
static const char runtime[] =
    "#define TB_FUNCTION static inline\n"
    "#define TB_GLOBAL\n"
    "#define TB_LOCAL\n"
    "#define TB_SHARED static thread_local\n"
    "#define TB_DYNAMIC_SHARED(type, name) type* const name = (type*)tb_shared\n"
    "#define TB_MATH_F32(name) __builtin_##name##f\n"
    "#define TB_MATH_F64(name) __builtin_##name\n"
    "#define TB_KERNEL(name, ...) static void tb_body_##name(__VA_ARGS__); "
    "  extern \"C\" void tb_kernel_##name(const tb_u32* grid, void** arguments) { "
    "    tb_run(tb_body_##name, grid, arguments); } "
    "  static void tb_body_##name(__VA_ARGS__)\n"
    "#define TB_CAST(name, to, from) "
    "  TB_FUNCTION to name(from x) { return __builtin_bit_cast(to, x); }\n"
    "#define TB_ATOMIC(name, result) template <class T> T name(T* p, decltype(+*p) x) { "
    "  T old = 0; while (!__atomic_compare_exchange_n(p, &old, result, 0, 0, 0)) {} return old; }\n"
    TEXT(
      typedef signed char tb_i8; typedef short tb_i16; typedef int tb_i32; typedef long tb_i64;
      typedef unsigned char tb_u8; typedef unsigned short tb_u16;
      typedef unsigned tb_u32; typedef unsigned long tb_u64;
      typedef float tb_f32; typedef double tb_f64;
      struct tb_f16 { tb_u16 bits; }; struct tb_bf16 { tb_u16 bits; };
      struct alignas(16) tb_u128 { tb_u64 low, high; };

      static thread_local tb_u128 tb_shared[256];
      static thread_local tb_u32 tb_at[3];
      static thread_local const tb_u32* tb_grid;

      template <class... T> void tb_run(void (*body)(T...), const tb_u32* grid, void** arguments) {
        struct Call { Call(void (*body)(T...), T... values) { body(values...); } };
        tb_grid = grid;
        for (tb_at[2] = 0; tb_at[2] < grid[2]; ++tb_at[2])
          for (tb_at[1] = 0; tb_at[1] < grid[1]; ++tb_at[1])
            for (tb_at[0] = 0; tb_at[0] < grid[0]; ++tb_at[0]) {
              void** next = arguments;
              Call{body, *(T*)*next++...}; /* braces are evaluated from left to right */
            }
      }

      TB_FUNCTION tb_u32 tb_thread_index(int) { return 0; }
      TB_FUNCTION tb_u32 tb_block_size(int) { return 1; }
      TB_FUNCTION tb_u32 tb_block_index(int axis) { return tb_at[axis]; }
      TB_FUNCTION tb_u32 tb_block_count(int axis) { return tb_grid[axis]; }
      TB_FUNCTION void tb_barrier() {}
      TB_FUNCTION void tb_fence() { __sync_synchronize(); }

      TB_CAST(tb_bits_from_f32, tb_u32, tb_f32) TB_CAST(tb_f32_from_bits, tb_f32, tb_u32)
      TB_CAST(tb_bits_from_f64, tb_u64, tb_f64) TB_CAST(tb_f64_from_bits, tb_f64, tb_u64)

      TB_ATOMIC(tb_atomic_add, (tb_u64)old + x) TB_ATOMIC(tb_atomic_exchange, x)
      TB_ATOMIC(tb_atomic_min, x < old ? x : old) TB_ATOMIC(tb_atomic_max, x > old ? x : old)
      TB_ATOMIC(tb_atomic_and, old & x) TB_ATOMIC(tb_atomic_or, old | x)
      TB_ATOMIC(tb_atomic_xor, old ^ x)
      template <class T> T tb_atomic_compare_exchange(T* p, decltype(+*p) old, decltype(+*p) x) {
        return __sync_val_compare_and_swap(p, old, x);
      });
/* clang-format on */

static tb_status runtime_source(int32_t device, const tb_sink* source) {
  source->write(source->context, runtime, strlen(runtime));
  return TB_OK;
}

static int new_file(const void* contents, size_t bytes) {
  const int file = memfd_create("toy", MFD_CLOEXEC);
  if (pwrite(file, contents, bytes, 0) == (ssize_t)bytes) return file;
  close(file);
  return -1;
}

static void drain(int file, const tb_sink* sink) {
  char block[4096];
  lseek(file, 0, SEEK_SET);
  for (ssize_t count; (count = read(file, block, sizeof block)) > 0;) {
    sink->write(sink->context, block, (size_t)count);
  }
  close(file);
}

static tb_status compile(int32_t device, const tb_compilation* job) {
  const char* words[64] = {
      "c++",   "-xc++",       "-std=c++17", "-fno-strict-aliasing", "-ffp-contract=off", "-shared",
      "-fPIC", "-o/dev/fd/1", "-"};
  if (job->option_count > 50) return fail(TB_INVALID_ARGUMENT, "there are over 50 options");
  for (uint64_t index = 0; index < job->option_count; ++index)
    words[9 + index] = job->options[index];
  const int files[] = {new_file(job->source, strlen(job->source)), new_file("", 0),
                       new_file("", 0)};
  const pid_t compiler = fork();
  if (compiler == 0) {
    for (int number = 0; number < 3; ++number) dup2(files[number], number);
    execvp(words[0], (char**)words);
    _exit(127);
  }
  int status = -1;
  if (compiler > 0) waitpid(compiler, &status, 0);
  close(files[0]);
  drain(files[1], job->image);
  drain(files[2], job->log);
  if (WEXITSTATUS(status) >= 127) return fail(TB_UNSUPPORTED, "c++ did not start");
  return status == 0 ? TB_OK : fail(TB_INVALID_ARGUMENT, "the source does not compile");
}

/* The loader knows a library by its path, so the file stays open for as long as it is loaded. */
struct module {
  int file;
  void* library;
};

static tb_status unload_module(int32_t device, void* module) {
  struct module* loaded = module;
  if (loaded->library) dlclose(loaded->library);
  close(loaded->file);
  return deallocate(device, loaded);
}

static tb_status load_module(int32_t device, const void* image, size_t bytes, void** module) {
  if (allocate(device, sizeof(struct module), module) != TB_OK) return TB_OUT_OF_MEMORY;
  struct module* loaded = *module;
  char path[32];
  loaded->file = new_file(image, bytes);
  snprintf(path, sizeof path, "/dev/fd/%d", loaded->file);
  loaded->library = dlopen(path, RTLD_NOW);
  if (loaded->library) return TB_OK;
  unload_module(device, loaded);
  return fail(TB_INVALID_ARGUMENT, "the image does not load");
}

static tb_status find_kernel(int32_t device, void* module, const char* name, tb_kernel_info* info) {
  char* symbol = NULL;
  if (asprintf(&symbol, "tb_kernel_%s", name) < 0) return fail(TB_OUT_OF_MEMORY, "no memory");
  info->kernel = dlsym(((struct module*)module)->library, symbol);
  free(symbol);
  return info->kernel ? TB_OK : fail(TB_NOT_FOUND, "there is no such kernel");
}

static tb_status launch(int32_t device, void* kernel, const tb_launch* launch) {
  ((void (*)(const uint32_t*, void* const*))kernel)(launch->grid, launch->arguments);
  return TB_OK;
}

/* ---- The table. What it leaves out, the library does without. ---- */

const tb_plugin* tb_plugin_entry(void) {
  static const tb_plugin table = {
      .size = sizeof(tb_plugin),
      .abi_major = TB_PLUGIN_ABI_MAJOR,
      .abi_minor = TB_PLUGIN_ABI_MINOR,
      .type = "toy",
      .last_error = last_error,
      .initialize = initialize,
      .describe = describe,
      .free_memory = free_memory,
      .allocate = allocate,
      .deallocate = deallocate,
      .copy = copy,
      .fill = fill,
      .create_stream = create,
      .destroy_stream = deallocate,
      .create_event = create,
      .destroy_event = deallocate,
      .record_event = order,
      .query_event = has_ended,
      .stream_wait_event = order,
      .synchronize_stream = has_ended,
      .synchronize_device = synchronize_device,
      .runtime_source = runtime_source,
      .compile = compile,
      .load_module = load_module,
      .unload_module = unload_module,
      .find_kernel = find_kernel,
      .launch = launch,
  };
  return &table;
}
