/* All of the C library that the firmware has, so that it builds alike with a compiler that brings none. */
#ifndef DW_STRING_H
#define DW_STRING_H

#include <stddef.h>

void *memcpy(void *to, const void *from, size_t bytes);
void *memmove(void *to, const void *from, size_t bytes);
void *memset(void *to, int value, size_t bytes);

#endif
