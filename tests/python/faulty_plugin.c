/* The sim plugin, which $WRAPPED names, as the type "faulty" and with the one fault that $FAULT
 * names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensorbus/plugin.h>
#include <unistd.h>

static const tb_plugin* sim;

static int is(const char* fault) { return strcmp(getenv("FAULT"), fault) == 0; }
static void put(const tb_sink* sink, const char* text) {
  sink->write(sink->context, text, strlen(text));
}

static tb_status initialize(int32_t* count) {
  if (is("crash in initialize")) abort();
  if (is("failure with no reason")) return TB_DEVICE_ERROR;
  const tb_status status = sim->initialize(count);
  if (is("negative count")) *count = -3;
  return status;
}

static tb_status describe(int32_t device, tb_device_properties* properties) {
  const tb_status status = sim->describe(device, properties);
  if (is("one uuid")) memset(properties->uuid, 7, sizeof properties->uuid);
  if (is("uuid of the process"))
    properties->uuid[0] = (uint8_t)getpid(), properties->uuid[1] = (uint8_t)(getpid() >> 8);
  if (is("odd warp")) properties->warp_width = 24;
  return status;
}

static tb_status queue_flags(int32_t device, const tb_flag_step* steps, uint64_t count,
                             void* stream) {
  if (is("one batch of flags") && count > 255) count = 255;
  if (is("no flag wait") && count == 3)
    return sim->queue_flags(device, steps, 1, stream) ||
           sim->queue_flags(device, steps + 2, 1, stream);
  return sim->queue_flags(device, steps, count, is("flags on the default stream") ? NULL : stream);
}

static tb_status enable_peer(int32_t device, const uint8_t uuid[16]) {
  return is("any peer") ? TB_OK : sim->enable_peer(device, uuid);
}

static tb_status allocate(int32_t device, uint64_t bytes, void** address) {
  const tb_status status = sim->allocate(device, bytes, address);
  return is("wrong status") && status != TB_OK ? TB_DEVICE_ERROR : status;
}

static tb_status copy(int32_t device, void* to, const void* from, uint64_t bytes,
                      tb_direction direction, void* stream) {
  if (is("short copy") && direction == TB_DEVICE_TO_DEVICE) bytes -= bytes % 4;
  if (is("chatter")) puts("a plugin's own output"), fflush(stdout);
  return sim->copy(device, to, from, bytes, direction, stream);
}

static tb_status fill(int32_t device, void* to, uint8_t value, uint64_t bytes, void* stream) {
  if (is("crash")) abort();
  if (is("exit")) _exit(0);
  while (is("hang")) pause();
  return sim->fill(device, to, value, bytes + (uint64_t)is("long fill"), stream);
}

static tb_status query_event(int32_t device, void* event) {
  return is("early event") ? TB_OK : sim->query_event(device, event);
}

static tb_status stream_wait_event(int32_t device, void* stream, void* event) {
  return is("no wait") ? TB_OK : sim->stream_wait_event(device, stream, event);
}

static tb_status synchronize_device(int32_t device) {
  return is("one stream synchronized") ? sim->synchronize_stream(device, NULL)
                                       : sim->synchronize_device(device);
}

static tb_status record_device_event(int32_t device, void* event) {
  return is("one stream recorded") ? sim->record_event(device, event, NULL)
                                   : sim->record_device_event(device, event);
}

static tb_status query_pointer(const void* address, tb_pointer_info* info) {
  const tb_status status = sim->query_pointer(address, info);
  if (is("short range")) info->bytes /= 2;
  return status;
}

static int32_t current;

static tb_status current_device(int32_t* device) {
  *device = current;
  return TB_OK;
}

static tb_status set_current_device(int32_t device) {
  current = device;
  return TB_OK;
}

static tb_status map(int32_t device, void* address, uint64_t bytes, int32_t descriptor,
                     tb_access access) {
  if (is("private mapping")) sim->create_shared(device, bytes, &descriptor);
  return sim->map(device, address, bytes, descriptor, access);
}

static tb_status open_handle(int32_t device, const tb_ipc_handle* handle, void** base) {
  if (is("crash in the second process")) abort();
  return is("handle to other memory") ? sim->allocate(device, 4 << 20, base)
                                      : sim->open_handle(device, handle, base);
}

static tb_status runtime_source(int32_t device, const tb_sink* source) {
  const tb_status status = sim->runtime_source(device, source);
  if (is("no barrier")) put(source, "\n#define tb_barrier() ((void)0)\n");
  if (is("other warp")) put(source, "\n#undef TB_WARP_WIDTH\n#define TB_WARP_WIDTH 16\n");
  if (is("unshared memory")) put(source, "\n#undef TB_SHARED\n#define TB_SHARED\n");
  if (is("misaligned shared memory")) {
    put(source,
        "\n#undef TB_DYNAMIC_SHARED\n"
        "#define TB_DYNAMIC_SHARED(T, name) T* name = (T*)tb_now.job.shared + 1\n");
  }
  if (is("wrong numbers")) {
    put(source,
        "\n#undef tb_atomic_max\n#define tb_atomic_max tb_atomic_min\n"
        "#define __builtin_rintf __builtin_roundf\n"
        "#define tb_warp_shuffle(value, lane) tb_warp_shuffle(value, (lane) / 2 * 2)\n"
        "#define TB_NATIVE_BF16\n"
        "static tb_bf16 tb_bf16_from_f32(float x) { return {tb_u16(tb_bits_from_f32(x) >> 16)}; "
        "}\n");
  }
  return status;
}

static void discard(void* context, const void* data, size_t bytes) {}

static tb_status compile(int32_t device, const tb_compilation* compilation) {
  static const tb_sink nowhere = {NULL, discard};
  tb_compilation changed = *compilation;
  if (is("no options")) changed.option_count = 0;
  if (is("no log")) changed.log = &nowhere;
  return sim->compile(device, &changed);
}

static tb_status find_kernel(int32_t device, void* module, const char* name, tb_kernel_info* info) {
  const tb_status status = sim->find_kernel(device, module, name, info);
  if (is("lost parameter")) --info->parameter_count;
  return status;
}

static tb_status launch(int32_t device, void* kernel, const tb_launch* launch) {
  tb_launch changed = *launch;
  if (is("flat grid")) changed.grid[2] = 1;
  if (is("grid of 16 bits")) changed.grid[0] %= 65536;
  if (is("less shared memory") && launch->shared_bytes > 32768) return TB_INVALID_ARGUMENT;
  if (is("launch on the default stream")) changed.stream = NULL;
  return sim->launch(device, kernel, &changed);
}

static tb_status identify_compiler(int32_t device, const tb_sink* identity) {
  char process[16];
  snprintf(process, sizeof process, "%d", getpid());
  if (is("changing identity")) put(identity, process);
  return sim->identify_compiler(device, identity);
}

/* It sets BONUS from the variable of that name, with no change to the line numbers. */
static tb_status rewrite_source(int32_t device, const char* source, const tb_sink* rewritten) {
  if (is("silent pass")) return TB_OK;
  if (is("pass that adds a line")) put(rewritten, "\n");
  if (getenv("BONUS"))
    put(rewritten, "enum { BONUS = "), put(rewritten, getenv("BONUS")), put(rewritten, " }; ");
  put(rewritten, source);
  return TB_OK;
}

static void reshape(tb_plugin* table) {
  if (is("newer major")) table->abi_major += 1;
  if (is("newer minor")) table->abi_minor += 1, table->size += 64;
  if (is("older")) table->size = offsetof(tb_plugin, runtime_source);
  if (is("size within an entry")) table->size = offsetof(tb_plugin, rewrite_source) + 4;
  if (is("size within the required")) table->size = offsetof(tb_plugin, synchronize_device) + 4;
  if (is("size within the header")) table->size = 12;
  if (is("no fill")) table->fill = NULL;
  if (is("no launch")) table->launch = NULL;
  if (is("one current device")) {
    table->current_device = current_device;
    table->set_current_device = set_current_device;
  }
}

const tb_plugin* tb_plugin_entry(void) {
  static struct {
    tb_plugin table;
    char later_entries[64];
  } whole;
  if (is("crash in the entry")) abort();
  sim =
      ((const tb_plugin* (*)(void))dlsym(dlopen(getenv("WRAPPED"), RTLD_NOW), "tb_plugin_entry"))();
  whole.table = *sim;
  whole.table.type = "faulty";
  memset(whole.later_entries, 0xff, sizeof whole.later_entries);
  /* clang-format off */
#define WRAP(entry) whole.table.entry = entry;
  WRAP(initialize) WRAP(describe) WRAP(allocate) WRAP(copy) WRAP(fill) WRAP(query_event)
  WRAP(stream_wait_event) WRAP(synchronize_device) WRAP(record_device_event) WRAP(query_pointer)
  WRAP(map) WRAP(open_handle) WRAP(runtime_source) WRAP(compile) WRAP(find_kernel) WRAP(launch)
  WRAP(identify_compiler) WRAP(rewrite_source) WRAP(queue_flags) WRAP(enable_peer)
  reshape(&whole.table);
  /* clang-format on */
  return &whole.table;
}
