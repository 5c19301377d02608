// The panel of live requests.

import { renderBadge, renderButton, renderCheckbox, renderMuted, renderPanel, renderTable, renderTextInput, renderTime } from "./components.js";
import { formatCount, formatLatency, placeholder } from "./format.js";
import { mergeState } from "./store.js";
import { isTapStarted, isValidMinDuration, maxTapRequests, toggleTap } from "./tap.js";
import { h } from "./vdom.js";

const tapColumns = [
  { title: "Time", class: "time" },
  { title: "Request" },
  { title: "Status", class: "status" },
  { title: "Duration", class: "duration" },
  { title: "Attempts", class: "duration" },
  { title: "Instance", class: "address" },
  { title: "Cause" },
];

export function renderTap({ tap }) {
  const controls = [
    renderButton("tap-toggle", isTapStarted(tap) ? "Stop" : "Start", toggleTap, { class: !isTapStarted(tap) && "primary" }),
    h("span", { id: "tap-status", class: tap.status === "failed" || !isValidMinDuration(tap.minDuration) ? "form-error" : "muted", role: "status" }, describeTapStatus(tap)),
    h("div", { class: "tap-filters" },
      renderCheckbox("tap-selected-only", "Selected service only", tap.selectedOnly, (selectedOnly) => mergeState("tap", { selectedOnly })),
      renderCheckbox("tap-errors-only", "Errors only", tap.errorsOnly, (errorsOnly) => mergeState("tap", { errorsOnly })),
      renderTextInput("tap-min-duration", tap.minDuration, (minDuration) => mergeState("tap", { minDuration }), { placeholder: "Min. duration", "aria-label": "Minimum duration, such as 250ms" })),
  ];
  return renderPanel("tap", "Live requests", controls, tap.requests.length > 0 &&
    h("div", { id: "tap-list", class: "scroll", tabindex: 0, role: "group", "aria-label": "Requests, newest first" }, renderTable("tap-requests", tapColumns, tap.requests.map(renderRequest))));
}

function describeTapStatus(tap) {
  if (!isValidMinDuration(tap.minDuration)) return "The minimum duration needs a number and a unit, such as 250ms or 2s.";
  const dropped = tap.droppedCount > 0 ? ` ${formatCount(tap.droppedCount, "request")} skipped by the rate limit.` : "";
  return {
    stopped: "Stopped." + dropped,
    connecting: "Connecting…",
    listening: `Listening. The last ${maxTapRequests} are shown.${dropped}`,
    failed: `Stopped: ${tap.error}`,
  }[tap.status];
}

function renderStatus(request) {
  const grpcStatus = request.grpc_status;
  if (grpcStatus) return renderBadge(grpcStatus === "OK" && !request.error ? "ok" : "error", grpcStatus);
  if (request.error || request.status >= 500) return renderBadge("error", request.status ?? "none");
  return renderBadge(request.status >= 400 ? "warning" : "ok", request.status ?? "none");
}

function renderNote(text) {
  return text ? [" ", renderMuted(text)] : null;
}

function renderRequest(request) {
  return h("tr", { key: request.key },
    h("td", { class: "time" }, renderTime(request.time)),
    h("td", { class: "request" }, h("code", { title: request.host }, `${request.method} ${request.path}`)),
    h("td", { class: "status" }, renderStatus(request)),
    h("td", { "data-label": "Duration" }, formatLatency(request.duration_ms), renderNote(request.queue_ms && `${formatLatency(request.queue_ms)} queued`)),
    h("td", { "data-label": "Attempts" }, request.attempts, renderNote(request.hedge && `hedge ${request.hedge}`), renderNote(request.sheds && `${request.sheds} shed`)),
    h("td", { class: "address" }, h("code", {}, request.instance ?? placeholder), " ", renderMuted(request.service)),
    h("td", { class: "cause" }, request.error, request.error && request.request_id && [" ", renderMuted(request.request_id)]));
}
