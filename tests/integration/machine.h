/* One of QEMU's machines, started as a user's own firmware would start it. Its files are the host's. */
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

void machine_read(void *data, size_t bytes);
void machine_write(const void *data, size_t bytes);
void machine_exit(int status);

#ifdef __cplusplus
}
#endif
