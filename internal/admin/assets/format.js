// Formats numbers, durations and labels for display.

export const placeholder = "–";

const integerFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const timeFormat = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const dateFormat = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

export function formatInteger(value) {
  return integerFormat.format(value);
}

export function formatCount(count, noun) {
  return `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
}

// formatNumber keeps one decimal below 10, and never rounds a positive value to 0.
export function formatNumber(value) {
  if (value > 0 && value < 0.05) return "<0.1";
  return value > 0 && value < 9.95 ? value.toFixed(1) : formatInteger(value);
}

export function formatPercent(fraction) {
  return formatNumber(100 * fraction) + "%";
}

// formatLatency takes 0 and undefined for "not measured".
export function formatLatency(milliseconds) {
  if (!milliseconds) return placeholder;
  return milliseconds < 999.5 ? formatNumber(milliseconds) + " ms" : formatNumber(milliseconds / 1000) + " s";
}

export function formatAge(seconds) {
  if (seconds < 1) return "<1 s";
  if (seconds < 120) return formatInteger(seconds) + " s";
  return seconds < 7200 ? formatInteger(seconds / 60) + " min" : formatInteger(seconds / 3600) + " h";
}

// formatTime returns the local time of timestamp, with its date unless that is today.
export function formatTime(timestamp) {
  const date = new Date(timestamp);
  const isToday = date.toDateString() === new Date().toDateString();
  return (isToday ? "" : dateFormat.format(date) + " ") + timeFormat.format(date);
}

export function formatLabels(labels, separator = " ") {
  return Object.entries(labels ?? {}).map(([key, value]) => `${key}=${value}`).join(separator);
}

export function formatServiceURL(serviceName, instanceFilter) {
  return "#" + new URLSearchParams({ service: serviceName, ...(instanceFilter && { filter: instanceFilter }) });
}
