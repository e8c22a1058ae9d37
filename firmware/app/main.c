/* The test application: feeds samples to a library, and returns each stage's values. The twin of hil/device.py. */
#include <string.h>

#include "link.h"
#include "subject.h"
#include "system.h"

/* A reply is due after this many calls, even if it is empty, so that the host can tell slow from dead. */
#define CALLS_PER_REPLY 16384u
#define PIECE_HEADER_BYTES 3u

/* A hash of what the image was built from. */
extern const uint8_t firmware_identity[16];

/* Input to offer `repeats` times over, `chunk_bytes` at a time. The flags go with the first byte of each time. */
typedef struct {
    const uint8_t *data;
    uint32_t bytes, chunk_bytes, repeats, flags;
} feed;

typedef struct {
    uint64_t total;
    uint32_t calls, worst;
} tally;

static link_frame request, reply;

static struct {
    uint32_t patience_ticks;
    feed feed;
    uint32_t fed_bytes;
    bool stepping;
    subject_piece unsent;
    struct {
        tally push, step;
    } counts;
} run;

static void count(tally *kind, uint32_t cycles)
{
    kind->total += cycles;
    kind->calls++;
    if (cycles > kind->worst)
        kind->worst = cycles;
}

static void append(const void *data, uint32_t bytes)
{
    memcpy(&reply.payload[reply.bytes], data, bytes);
    reply.bytes = (uint16_t)(reply.bytes + bytes);
}

static uint32_t least(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static void push_chunk(void)
{
    const uint32_t bytes = least(run.feed.bytes - run.fed_bytes, run.feed.chunk_bytes);
    const uint32_t start = system_cycles();
    run.fed_bytes += subject_push(run.feed.data + run.fed_bytes, bytes, run.fed_bytes ? 0 : run.feed.flags);
    count(&run.counts.push, system_cycles() - start);
    if (run.fed_bytes == run.feed.bytes) {
        run.fed_bytes = 0;
        run.feed.repeats--;
    }
    run.stepping = true;
}

static void step(void)
{
    const uint32_t start = system_cycles();
    run.stepping = subject_step();
    const uint32_t cycles = system_cycles() - start;
    if (run.stepping)
        count(&run.counts.step, cycles);
}

/* Adds to the reply as much of the unsent piece as fits. */
static void send_piece(void)
{
    const uint32_t bytes = least(run.unsent.bytes, LINK_PAYLOAD_BYTES - PIECE_HEADER_BYTES - reply.bytes);
    const uint8_t header[PIECE_HEADER_BYTES] = {run.unsent.stage, (uint8_t)bytes, (uint8_t)(bytes >> 8)};
    append(header, sizeof header);
    append(run.unsent.data, bytes);
    run.unsent.data = (const uint8_t *)run.unsent.data + bytes;
    run.unsent.bytes -= bytes;
}

/* Works until the reply is full. Its first byte tells whether the feed is used up and no step is due. */
static void advance(void)
{
    bool finished = false;
    reply.bytes = 1;
    system_watch(run.patience_ticks);
    for (uint32_t calls = 0; !finished && calls < CALLS_PER_REPLY; calls++) {
        if (reply.bytes >= LINK_PAYLOAD_BYTES - PIECE_HEADER_BYTES)
            break;
        if (!run.unsent.bytes)
            run.unsent = subject_peek();
        if (run.unsent.bytes)
            send_piece();
        else if (run.stepping)
            step();
        else if (run.feed.repeats)
            push_chunk();
        else
            finished = true;
    }
    system_watch(0);
    reply.payload[0] = finished;
}

static uint32_t argument(unsigned index)
{
    uint32_t value;
    memcpy(&value, &request.payload[4 * index], sizeof value);
    return value;
}

static void hello(void)
{
    const uint32_t spare[] = {(uint32_t)system_spare_start, (uint32_t)(system_spare_end - system_spare_start)};
    append(firmware_identity, sizeof firmware_identity);
    append(spare, sizeof spare);
}

/* Copies the payload to an offset in the spare RAM. */
static bool write_spare(void)
{
    const uint32_t room = (uint32_t)(system_spare_end - system_spare_start), offset = argument(0);
    if (request.bytes < 4 || offset > room || request.bytes - 4u > room - offset)
        return false;
    memcpy(system_spare_start + offset, &request.payload[4], request.bytes - 4u);
    return true;
}

static bool begin(void)
{
    if (request.bytes != 8)
        return false;
    memset(&run, 0, sizeof run);
    run.patience_ticks = argument(1);
    return subject_begin(argument(0));
}

static bool set_feed(void)
{
    if (request.bytes != sizeof run.feed || !run.patience_ticks)
        return false;
    memcpy(&run.feed, request.payload, sizeof run.feed);
    run.fed_bytes = 0;
    return true;
}

static void counts(void)
{
    const uint32_t stack_bytes = system_stack_bytes();
    append(&run.counts, sizeof run.counts);
    append(&stack_bytes, sizeof stack_bytes);
}

static bool serve(void)
{
    switch (request.kind) {
    case LINK_HELLO:
        hello();
        return true;
    case LINK_WRITE:
        return write_spare();
    case LINK_BEGIN:
        return begin();
    case LINK_FEED:
        return set_feed();
    case LINK_RUN:
        advance();
        return true;
    case LINK_COUNTS:
        counts();
        return true;
    default:
        return false;
    }
}

int main(void)
{
    reply.kind = LINK_READY;
    for (;;) {
        link_send(reply.sequence, reply.kind, reply.payload, reply.bytes);
        link_receive(&request, &reply);
        reply.sequence = request.sequence;
        reply.bytes = 0;
        reply.kind = serve() ? LINK_DONE : LINK_REFUSED;
    }
}
