/* The commissioning record, in which a unit's reference is stored: a header, the values, and the CRC-32 of both.
 * host/frontend/commissioning.py reads and writes the same record. */
#ifndef DW_REFERENCE_H
#define DW_REFERENCE_H

#include "dw_math.h"

enum { DW_REFERENCE_HEADER_WORDS = 4, DW_REFERENCE_MAGIC = 0x46525744 /* "DWRF" */, DW_REFERENCE_VERSION = 1 };
enum { DW_REFERENCE_COUNT_WORD = 3 }; /* the header's count of the periods or records that were learned from */

typedef struct {
    uint32_t values;
    uint32_t setup; /* A hash of all that gives the values their meaning. */
    uint32_t limit; /* No value is larger in magnitude. */
} dw_record_format;

/* Continues zlib's CRC-32, which starts at 0, over little-endian words. */
DW_OUTLINE uint32_t dw_crc32(uint32_t crc, const int32_t *words, uint32_t count)
{
    static const DW_CONST uint32_t nibbles[] = {
        0x00000000u, 0x1DB71064u, 0x3B6E20C8u, 0x26D930ACu, 0x76DC4190u, 0x6B6B51F4u, 0x4DB26158u, 0x5005713Cu,
        0xEDB88320u, 0xF00F9344u, 0xD6D6A3E8u, 0xCB61B38Cu, 0x9B64C2B0u, 0x86D3D2D4u, 0xA00AE278u, 0xBDBDF21Cu};
    crc = ~crc;
    while (count--) {
        crc ^= (uint32_t)*words++;
        for (uint32_t nibble = 0; nibble < 8; nibble++)
            crc = crc >> 4 ^ nibbles[crc & 15];
    }
    return ~crc;
}

/* Checks a stored record. The header is checked first, so that a shorter record from another set-up is not read past
 * its end. */
DW_INLINE bool dw_reference_is_sound(const dw_record_format *format, const void *record)
{
    if ((uintptr_t)record % 4)
        return false;
    const int32_t *words = (const int32_t *)record, *values = words + DW_REFERENCE_HEADER_WORDS;
    if (words[0] != DW_REFERENCE_MAGIC || words[1] != DW_REFERENCE_VERSION || (uint32_t)words[2] != format->setup)
        return false;
    for (uint32_t i = 0; i < format->values; i++)
        if ((uint32_t)values[i] + format->limit > 2 * format->limit)
            return false;
    return dw_crc32(0, words, DW_REFERENCE_HEADER_WORDS + format->values) == (uint32_t)values[format->values];
}

/* Adds the values `first` to `last` of a stored record to `crc`. After the last value, returns false if the CRC is
 * wrong. */
DW_INLINE bool dw_reference_recheck(const dw_record_format *format, const int32_t *values, uint32_t *crc,
                                    uint32_t first, uint32_t last)
{
    const uint32_t header = first ? 0 : DW_REFERENCE_HEADER_WORDS;
    *crc = dw_crc32(first ? *crc : 0, values + first - header, last - first + header);
    return last < format->values || *crc == (uint32_t)values[last];
}

/* Checks a short record whole. Returns `reason` if the record is there and still sound. */
DW_INLINE dw_reason dw_reference_refusal(const dw_record_format *format, const int32_t *values, dw_reason reason)
{
    if (!values)
        return DW_REASON_NO_REFERENCE;
    const uint32_t crc = dw_crc32(0, values - DW_REFERENCE_HEADER_WORDS, DW_REFERENCE_HEADER_WORDS + format->values);
    return crc == (uint32_t)values[format->values] ? reason : DW_REASON_BAD_REFERENCE;
}

/* Turns `values` into a record, a slice at a time. They must have room for the header before them and the CRC after
 * them. */
DW_INLINE void dw_reference_seal(const dw_record_format *format, int32_t *values, uint32_t count, uint32_t *crc,
                                 uint32_t first, uint32_t last)
{
    int32_t *header = values - DW_REFERENCE_HEADER_WORDS;
    header[0] = DW_REFERENCE_MAGIC;
    header[1] = DW_REFERENCE_VERSION;
    header[2] = (int32_t)format->setup;
    header[DW_REFERENCE_COUNT_WORD] = (int32_t)count;
    (void)dw_reference_recheck(format, values, crc, first, last);
    values[format->values] = (int32_t)*crc;
}

#endif
