/* For the calls that an engine gives no way to fail. */
#ifndef STOWAGE_REPORT_H
#define STOWAGE_REPORT_H

#include <stdio.h>
#include <stowage.h>

/* A lost device is passed over: at exit, the driver may shut down before the last frees. */
static inline void stowage_report(StowageStatus status) {
    if (status != STOWAGE_STATUS_OK && status != STOWAGE_STATUS_DEVICE_LOST)
        fprintf(stderr, "stowage: %s\n", stowage_last_error());
}

#endif
