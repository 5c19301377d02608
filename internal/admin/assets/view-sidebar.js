// The list of services and the ZooKeeper servers.

import { buildResultURL } from "./actions.js";
import { formatMatchCount, renderEmptyState, renderMuted, renderPanel, renderServiceLink, renderServiceName, renderShowMore, renderSparkline } from "./components.js";
import { formatInteger, formatLatency, formatNumber } from "./format.js";
import { countUsableInstances } from "./health.js";
import { getCurrentResponse } from "./queries.js";
import { getMatchingServices, getOverview, getSelectedServiceName, getSeries, getServices } from "./selectors.js";
import { h } from "./vdom.js";

export function renderServiceList(state) {
  const services = getMatchingServices(state);
  return renderPanel("services", "Services", renderMuted(formatMatchCount(services.length, getServices(state).length)),
    h("nav", { id: "services", "aria-label": "Services", onkeydown: moveFocusWithArrows },
      h("ul", {}, services.slice(0, state.rowLimits.services).map((service) => renderServiceItem(state, service))),
      services.length === 0 && renderEmptyState(describeEmptyList(state)),
      getCurrentResponse(state, "search")?.data?.truncated && renderEmptyState("More addresses match. Type more of the address.")),
    renderShowMore(state, "services", services.length));
}

function describeEmptyList(state) {
  if (!state.searchText.trim()) return "None yet.";
  const response = getCurrentResponse(state, "search");
  if (response?.error) return `The address search failed: ${response.error.message}`;
  return response ? "No service, route or address matches." : "Searching…";
}

function moveFocusWithArrows(event) {
  const item = event.target.closest("li");
  const target = { ArrowDown: item?.nextElementSibling, ArrowUp: item?.previousElementSibling }[event.key];
  if (!target) return;
  event.preventDefault();
  target.querySelector("a").focus();
}

function renderServiceItem(state, service) {
  const usage = `${formatInteger(countUsableInstances(service))} of ${formatInteger(service.instances)} usable`;
  const props = { href: buildResultURL(state, service), "aria-current": service.name === getSelectedServiceName(state), title: service.diagnosis || false };
  const series = service.recent && getSeries(state.responses.listHistory, service.name);
  return h("li", { key: service.name }, renderServiceLink(service.name, props, [
    h("span", { class: "dot " + service.severity, role: "img", "aria-label": service.severity }),
    h("b", {}, renderServiceName(service.name)),
    h("span", { class: "muted usage" }, usage, service.departed > 0 && h("span", {}, `${formatInteger(service.departed)} departed`)),
    h("span", { class: "muted rate" }, series && renderSparkline(series.requestsPerSecond), service.routed ? formatNumber(service.recent?.requestsPerSecond ?? 0) + "/s" : "no route"),
    service.matchingAddresses && h("code", {}, service.matchingAddresses[0], service.matchingAddresses.length > 1 && ` +${service.matchingAddresses.length - 1}`),
  ]));
}

export function renderEnsemble(state) {
  const servers = getOverview(state).ensemble ?? [];
  return renderPanel("ensemble", "ZooKeeper", null, h("ul", { id: "ensemble" }, servers.map((server) =>
    h("li", { key: server.address },
      h("span", { class: "dot " + (server.error ? "error" : "ok") }),
      h("code", {}, server.address),
      h("span", { class: "muted usage" }, server.error ? "no response" : `${server.role} · ${formatLatency(server.latencyMs)}`)))));
}
