"use strict";

// Gives each buffer a height `y` on one address axis, and returns the bands that they lie in.
// A band is a stretch of one region. Bands that never exist together may share a height.
function stackRegions(buffers, largestGap) {
  const bands = [];
  let band = null;
  for (const buffer of [...buffers].sort((a, b) => a.region - b.region || a.offset - b.offset)) {
    // Address space that was reserved but never used would squeeze everything else out of view.
    if (band?.region !== buffer.region || buffer.offset > band.offset + band.size + largestGap) {
      band = { ...buffer, buffers: [] };
      bands.push(band);
    }
    band.buffers.push(buffer);
    band.start = Math.min(band.start, buffer.start);
    band.end = Math.max(band.end, buffer.end);
    band.size = Math.max(band.size, buffer.offset + buffer.size - band.offset);
  }

  const present = [];
  for (const next of bands.sort((a, b) => a.start - b.start)) {
    let kept = 0;
    for (const other of present) {
      if (other.end > next.start) present[kept++] = other;
    }
    present.length = kept;
    let index = 0;
    next.y = 0;
    while (index < kept && present[index].y - next.y < next.size) {
      next.y = present[index].y + present[index].size;
      index++;
    }
    present.splice(index, 0, next);
    for (const buffer of next.buffers) buffer.y = next.y + buffer.offset - next.offset;
  }
  return bands;
}

// Multiples of one round step that lie in the range: about `count` of them.
function ticks([low, high], count, base) {
  const rough = Math.max(1, (high - low) / count);
  const power = base ** Math.floor(Math.log(rough) / Math.log(base));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= rough);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return Array.from({ length }, (_, index) => (first + index) * step);
}
