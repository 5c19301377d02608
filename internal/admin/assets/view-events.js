// The event history, newest first.

import { showMoreRows } from "./actions.js";
import { renderBadge, renderButton, renderCheckbox, renderEmptyState, renderPanel, renderServiceLink, renderTime } from "./components.js";
import { getCurrentResponse } from "./queries.js";
import { getSelectedServiceName } from "./selectors.js";
import { setState } from "./store.js";
import { h } from "./vdom.js";

export function renderEvents(state) {
  const serviceName = state.areEventsFiltered && getSelectedServiceName(state);
  const response = getCurrentResponse(state, "events");
  // The previous response stays on display while a longer or differently filtered one loads.
  const events = (state.responses.events?.data?.events ?? []).filter((entry) => !serviceName || !entry.service || entry.service === serviceName).reverse();
  const hasMore = events.length > state.rowLimits.events || (!response && events.length > 0);
  const filter = renderCheckbox("events-selected-only", "Selected service only", state.areEventsFiltered, (areEventsFiltered) => setState({ areEventsFiltered }));
  return renderPanel("events", "Events", filter,
    h("ol", { id: "events", class: "scroll", tabindex: 0, "aria-label": "Events, newest first" }, events.slice(0, state.rowLimits.events).map(renderEvent)),
    events.length === 0 && renderEmptyState(response?.error?.message ?? (response ? "No events since the gateway started." : "Loading…")),
    hasMore && renderButton("more-events", "Show older events", () => showMoreRows("events"), { class: "more" }));
}

function renderEvent(entry) {
  const severity = entry.warning ? "warning" : { join: "ok", recovery: "ok", settings: "info", reload: "info" }[entry.kind] ?? "neutral";
  return h("li", { key: entry.id, "data-kind": entry.kind },
    renderTime(entry.time),
    renderBadge(severity, entry.kind),
    h("span", {}, entry.service && [renderServiceLink(entry.service), ": "], entry.message));
}
