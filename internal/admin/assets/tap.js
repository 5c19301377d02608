// Streams live requests into state.tap while the tap is started.

import { streamJSONLines } from "./api.js";
import { getConnectionStatus, getSelectedService } from "./selectors.js";
import { getState, mergeState } from "./store.js";

export const maxTapRequests = 100;
// Bounds the render rate under heavy traffic.
const batchIntervalMs = 250;
const maxPendingLines = 1000;

let stream = null;
let nextRowKey = 0;

export function isTapStarted(tap) {
  return tap.status === "connecting" || tap.status === "listening";
}

export function toggleTap() {
  mergeState("tap", { status: isTapStarted(getState().tap) ? "stopped" : "connecting" });
}

// isValidMinDuration reports whether text is blank or a number with a unit.
export function isValidMinDuration(text) {
  return /^(\d{1,6}(\.\d+)?(us|ms|s|m))?$/.test(normalizeDuration(text));
}

function normalizeDuration(text) {
  return text.trim().toLowerCase().replace(/\s+(?=[a-z])/, "");
}

function buildTapPath(state) {
  const { tap } = state;
  if (!isTapStarted(tap) || !isValidMinDuration(tap.minDuration) || getConnectionStatus(state) === "locked") return null;
  const service = tap.selectedOnly && getSelectedService(state);
  const minDuration = normalizeDuration(tap.minDuration);
  return "tap?" + new URLSearchParams({ ...(service && { service: service.name }), ...(tap.errorsOnly && { errors: true }), ...(minDuration && { minDuration }) });
}

// syncTap opens, replaces or closes the stream, so that it has the filters in state.
export function syncTap(state) {
  const path = buildTapPath(state);
  if (path === (stream?.path ?? null)) return;
  stream?.controller.abort();
  stream = path && { path, controller: new AbortController() };
  if (stream) readStream(path, stream.controller.signal);
}

async function readStream(path, signal) {
  mergeState("tap", { status: "connecting", requests: [], droppedCount: 0 });
  let failure = "the gateway closed the stream";
  const pendingLines = [];
  const flushLines = () => {
    if (pendingLines.length > 0 && !signal.aborted) storeLines(pendingLines.splice(0));
  };
  const flushTimer = setInterval(flushLines, batchIntervalMs);
  try {
    for await (const lines of streamJSONLines({ path }, getState().token, signal)) {
      pendingLines.push(...lines);
      // A browser throttles the timers of a hidden tab.
      pendingLines.splice(0, pendingLines.length - maxPendingLines);
    }
  } catch (error) {
    failure = error.message;
  }
  clearInterval(flushTimer);
  flushLines();
  if (!signal.aborted) mergeState("tap", { status: "failed", error: failure });
}

function storeLines(lines) {
  const { requests, droppedCount } = getState().tap;
  const received = lines.filter((line) => line.request).map((line) => ({ ...line.request, key: nextRowKey++ }));
  mergeState("tap", {
    status: "listening",
    requests: [...received.reverse(), ...requests].slice(0, maxTapRequests),
    droppedCount: lines.findLast((line) => line.dropped)?.dropped ?? droppedCount,
  });
}
