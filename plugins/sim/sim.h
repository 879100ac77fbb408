/* What a test calls in place of a vendor's runtime. The sim plugin exports these functions.
 *
 * A device is an index, a null stream is the default one, and a status is a tb_status.
 * TENSORBUS_SIM_DEVICES="1,0" reorders the two devices, and "1" hides one. */
#ifndef TENSORBUS_SIM_H
#define TENSORBUS_SIM_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Like cudaMalloc; null on failure. The memory is shared by IPC handle only, which does not open in
 * this process, nor after this process has died or freed it. */
void* tb_sim_allocate(int32_t device, uint64_t bytes);
/* Does not wait for queued work. */
void tb_sim_free(int32_t device, void* address);

/* Both are queued. The direction is a tb_direction. */
int32_t tb_sim_fill(int32_t device, void* address, uint8_t value, uint64_t bytes, void* stream);
int32_t tb_sim_copy(int32_t device, void* destination, const void* source, uint64_t bytes,
                    int32_t direction, void* stream);

/* Work queued on the stream after this waits until the hold is released, once. Null on failure. */
void* tb_sim_hold(int32_t device, void* stream);
void tb_sim_release(void* hold);

/* Between these two, the stream's copies, fills, launches and flags go into a graph and do not run.
 * The graph lasts as long as the process, and is null on failure. */
int32_t tb_sim_begin_capture(int32_t device, void* stream);
void* tb_sim_end_capture(int32_t device, void* stream);
int32_t tb_sim_replay(int32_t device, void* graph, void* stream);

/* The named entry of the plugin's table fails once with that status, after `skip` good calls. A
 * status of zero withdraws the plan. The functions of this header are not affected. */
void tb_sim_fail(const char* entry, int32_t skip, int32_t status);

/* Fails from the moment that a queued copy or fill has touched unmapped or read-only memory. */
int32_t tb_sim_synchronize(int32_t device);

/* What this process has mapped from descriptors and IPC handles. Its own blocks do not count. */
uint64_t tb_sim_mapped_bytes(int32_t device);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
