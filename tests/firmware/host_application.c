/* Stands for the test application on the host. Standard input holds blocks: a word of size and mark, then the bytes.
 * Standard output gets the pieces, each after a word of size and stage. */
#include <stdio.h>
#include <stdlib.h>

#include "subject.h"
#include "system.h"

void system_fail(enum system_fault fault, uint32_t pc, uint32_t detail)
{
    fprintf(stderr, "fault %d at %u: %d\n", (int)fault, pc, (int)detail);
    exit(1);
}

static void report(void)
{
    for (subject_piece piece; (piece = subject_peek()).bytes;) {
        const uint32_t header = piece.bytes << 8 | piece.stage;
        fwrite(&header, sizeof header, 1, stdout);
        fwrite(piece.data, 1, piece.bytes, stdout);
    }
}

int main(void)
{
    subject_begin(0);
    for (uint32_t header; fread(&header, sizeof header, 1, stdin);) {
        const uint32_t bytes = header >> 8;
        uint8_t *block = malloc(bytes); /* of just this size, so that the sanitizer sees a read past it */
        if (fread(block, 1, bytes, stdin) != bytes)
            return 2;
        for (uint32_t taken = 0; taken < bytes;) {
            taken += subject_push(block + taken, bytes - taken, header & 1 && !taken);
            do
                report();
            while (subject_step());
        }
        free(block);
    }
    return 0;
}
