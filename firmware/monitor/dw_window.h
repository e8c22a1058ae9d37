/* Plain windows: a record is the next `length` samples. */
#ifndef DW_WINDOW_H
#define DW_WINDOW_H

#include "dw_intake.h"

DW_INLINE uint32_t dw_window_push(const dw_sensor *sensor, dw_intake *intake, int16_t *record, const int16_t *samples,
                                  uint32_t count)
{
    const uint32_t taken = dw_least(count, sensor->length - intake->sample);
    memcpy(record + intake->sample * sensor->channels, samples, taken * sensor->channels * sizeof *samples);
    intake->sample += taken;
    if (intake->sample == sensor->length)
        dw_intake_close(intake);
    return taken;
}

#endif
