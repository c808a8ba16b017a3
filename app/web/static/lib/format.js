// Formatting of numbers and timestamps.

const MISSING_VALUE = "–";
const formatCache = new Map();

/** Caches each `Intl.NumberFormat`, because constructing one costs far more than using it. */
function formatWithOptions(value, options) {
  if (value === null || value === undefined) return MISSING_VALUE;
  const key = JSON.stringify(options);
  if (!formatCache.has(key))
    formatCache.set(key, new Intl.NumberFormat("en", { signDisplay: "negative", ...options }));
  return formatCache.get(key).format(value).replaceAll("-", "−").replace("E", "e");
}

export const formatFixed = (value, decimals = 0) =>
  formatWithOptions(value, { minimumFractionDigits: decimals, maximumFractionDigits: decimals });

/** Rounds to `digits` significant digits, but never rounds the integer part. */
export function formatNumber(value, digits = 3) {
  const magnitude = Math.abs(value);
  const isExtreme = magnitude >= 1e15 || (magnitude > 0 && magnitude < 1e-4);
  if (isExtreme)
    return formatWithOptions(value, { notation: "scientific", maximumSignificantDigits: digits });
  return magnitude >= 10 ** digits
    ? formatFixed(value)
    : formatWithOptions(value, { maximumSignificantDigits: digits });
}

/** Returns the significant digits that distinguish values up to `maxValue` that differ by `step`. */
export function countSignificantDigits(maxValue, step) {
  const digits = Math.floor(Math.log10(maxValue)) - Math.floor(Math.log10(step)) + 1;
  return Math.min(Math.max(digits || 1, 1), 15);
}

/** Uses exactly `decimals` decimals; by default one, omitted if it is zero. */
export const formatPercent = (fraction, decimals) =>
  formatWithOptions(fraction, {
    style: "percent",
    minimumFractionDigits: decimals ?? 0,
    maximumFractionDigits: decimals ?? 1,
  });

/** Formats an interval's level, rounded down so that coverage is never overstated. */
export const formatLevel = (fraction) => formatPercent(Math.floor(fraction * 1000 + 1e-6) / 1000);

/** Formats a probability without rounding it to 0% or 100%. */
export const formatProbability = (fraction) =>
  fraction > 0.999 ? "over 99.9%" : fraction < 0.001 ? "under 0.1%" : formatPercent(fraction);

export const formatCount = (count, singular, plural = `${singular}s`) =>
  `${formatFixed(count)} ${count === 1 ? singular : plural}`;

export function formatBytes(count) {
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), 4);
  return `${formatNumber(count / 1000 ** power)} ${["bytes", "kB", "MB", "GB", "TB"][power]}`;
}

export const formatTimestamp = (time) =>
  time ? new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" }) : MISSING_VALUE;

export function formatDuration(startTime, endTime) {
  const seconds = Math.max(0, Math.round((new Date(endTime) - new Date(startTime)) / 1000));
  return seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
}

export const capitalizeText = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Formats a version reference, such as `name@3`. */
export const formatReference = ({ name, version }) => (version ? `${name}@${version}` : name);
