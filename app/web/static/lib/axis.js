// Chart axes: ranges, ticks and scales.

import { countSignificantDigits, formatNumber } from "./format.js";

function computeExtent(values) {
  const low = values.reduce((minimum, value) => Math.min(minimum, value));
  const high = values.reduce((maximum, value) => Math.max(maximum, value));
  const magnitude = Math.max(Math.abs(low), Math.abs(high));
  const padding = high - low > magnitude * 1e-12 ? 0 : magnitude * 0.05 || 1;
  return [low - padding, high + padding];
}

function roundTickStep(minStep) {
  const power = 10 ** Math.floor(Math.log10(minStep));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= minStep * (1 - 1e-9));
}

/**
 * Computes the range and ticks for `values`, with about `stepCount` steps. The range ends on ticks unless
 * `tight` is set. With `names`, the axis is categorical, with the categories at 0, 1, 2 and so on.
 */
export function computeAxis({ values, names, formatTick, tight = false, minStep = 0 }, stepCount) {
  if (names)
    return { low: -0.5, high: names.length - 0.5, ticks: names.map((text, value) => ({ value, text })) };
  let [low, high] = computeExtent(values);
  const step = roundTickStep(Math.max((high - low) / Math.max(stepCount, 2), minStep));
  if (!tight) [low, high] = [Math.floor(low / step + 1e-9) * step, Math.ceil(high / step - 1e-9) * step];
  const digits = countSignificantDigits(Math.max(-low, high), step);
  const firstTick = Math.ceil(low / step - 1e-9);
  const ticks = Array.from({ length: Math.floor(high / step + 1e-9) - firstTick + 1 }, (_, index) => {
    const value = (firstTick + index) * step;
    return { value, text: formatTick ? formatTick(value) : formatNumber(value, digits) };
  });
  return { low, high, ticks };
}

export const createScale =
  ({ low, high }, start, end) =>
  (value) =>
    Math.round(10 * (start + ((value - low) / (high - low)) * (end - start))) / 10;
