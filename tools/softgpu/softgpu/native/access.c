/* The slow paths of global and local addressing, and device printf. */
#include <stdio.h>

#include "machine.h"

#define PROFILE 0
#include "kernel.h"

const char *access_name(int access) { return access == ATOMIC ? "atomic" : access >= WRITE ? "write" : "read"; }

void sg_find_allocation(Thread *t, u64 address, u32 size, int access, u32 site) {
    const Range *all = t->launch->allocations;
    const char *name = access_name(access);
    u64 count = t->launch->allocation_count, low = 0, high = count;
    while (low < high) {
        u64 middle = (low + high) / 2;
        if (all[middle].start <= address) low = middle + 1;
        else high = middle;
    }
    Range below = low ? all[low - 1] : (Range){0, 0}, near = below;
    u64 offset = address - below.start;
    if (offset < below.size && offset + size <= below.size) {
        if (address & (size - 1))
            sg_fault(t, site, "misaligned global %s of %u bytes at offset %lld", name, size, (long long)offset);
        t->recent[site] = below;
        t->launch->used[low - 1] |= access >= WRITE ? 2 : 1;
        return;
    }
    if (low < count && offset >= below.size && all[low].start - address < offset - below.size) near = all[low];
    s64 distance = address - near.start;
    if (!near.size || distance < -(1 << 20) || distance > (s64)near.size + (1 << 20))
        sg_fault(t, site, "out-of-bounds global %s of %u bytes at 0x%llx, far from any live allocation of this device",
                 name, size, (unsigned long long)address);
    sg_fault(t, site, "out-of-bounds global %s of %u bytes at offset %lld of the nearest allocation (%llu bytes)",
             name, size, (long long)distance, (unsigned long long)near.size);
}

void sg_bad_local(Thread *t, u64 address, u32 size, int access, u32 site) {
    sg_fault(t, site, "%s local %s of %u bytes at offset %lld of the thread's %u bytes",
             address & (size - 1) ? "misaligned" : "out-of-bounds", access_name(access), size,
             (long long)(address - LOCAL_START), t->local_top);
}

static const char *string_at(Thread *t, u64 address, u32 site) {
    for (u64 end = address; *generic_at(t, end, 1, READ, site, 0);) end++;
    return (char *)generic_at(t, address, 1, READ, site, 0);
}

int sg_printf(Thread *t, u32 site, u64 format, u64 arguments) {
    int count = 0;
    for (const char *text = string_at(t, format, site); *text;) {
        if (*text != '%' || *++text == '%') { putchar(*text++); continue; }
        char spec[32] = "%";
        size_t length = strspn(text, "-+ #0123456789.hl");
        char kind = text[length];
        if (!kind || length > 28 || !strchr("diouxXcpseEfFgGaA", kind)) sg_fault(t, site, "bad printf format");
        memcpy(spec + 1, text, length + 1);
        text += length + 1;
        int floating = strchr("eEfFgGaA", kind) != 0;
        u32 size = floating || strpbrk(spec, "lps") ? 8 : 4;
        u64 value = 0;
        arguments = (arguments + size - 1) / size * size;
        memcpy(&value, generic_at(t, arguments, size, READ, site, 0), size);
        arguments += size, count++;
        if (floating) printf(spec, to_f64(value));
        else if (kind == 's') printf(spec, string_at(t, value, site));
        else printf(spec, value);
    }
    fflush(stdout);
    return count;
}
