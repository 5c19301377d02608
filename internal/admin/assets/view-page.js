// The layout of the page, its header, its notices and the login form.

import { isDarkTheme, openFirstResult, setSearchText, submitLogin, toggleTheme } from "./actions.js";
import { renderBadge, renderButton, renderForm, renderServiceLink, renderTextInput, renderTokenField } from "./components.js";
import { formatAge, formatCount, formatInteger, formatNumber, formatTime } from "./format.js";
import { collectNotices } from "./health.js";
import { getConnectionStatus, getOverview, getServices, memoize } from "./selectors.js";
import { mergeState } from "./store.js";
import { h } from "./vdom.js";
import { renderChanges, renderDialog } from "./view-dialog.js";
import { renderEvents } from "./view-events.js";
import { renderRoutes } from "./view-routes.js";
import { renderService } from "./view-service.js";
import { renderEnsemble, renderServiceList } from "./view-sidebar.js";
import { renderTap } from "./view-tap.js";

const maxNotices = 5;
const connectionLabels = { connecting: "Connecting", locked: "Locked", unresponsive: "Not responding", unreachable: "Unreachable", failed: "Error" };
const collectMemoizedNotices = memoize(collectNotices);

export function getPageTitle(state) {
  const connectionStatus = getConnectionStatus(state);
  if (connectionStatus !== "connected") return `${connectionLabels[connectionStatus]} · Usher`;
  const problemCount = collectMemoizedNotices(getOverview(state), getServices(state)).filter((notice) => notice.severity !== "info").length;
  return problemCount > 0 ? `(${problemCount}) Usher` : "Usher";
}

export function renderPage(state) {
  const connectionStatus = getConnectionStatus(state);
  if (connectionStatus === "locked") return [renderHeader(state, false), renderLogin(state), renderChanges(state)];
  const hasData = Boolean(getOverview(state));
  return [
    renderHeader(state, hasData),
    h("ul", { id: "notices", "aria-label": "Notices" }, listNotices(state).map(renderNotice)),
    hasData && h("main", { id: "main", class: connectionStatus !== "connected" && "stale" },
      h("aside", {}, renderServiceList(state), renderEnsemble(state)),
      h("div", { class: "content" }, renderService(state), h("div", { class: "columns" }, renderEvents(state), renderRoutes(state)), renderTap(state))),
    renderChanges(state),
    state.dialog && renderDialog(state),
  ];
}

function renderHeader(state, hasData) {
  const overview = getOverview(state);
  const handleKey = (event) => {
    if (event.key === "Enter" && !event.isComposing) openFirstResult();
    else if (event.key === "Escape") setSearchText("");
  };
  return h("header", {},
    h("h1", {}, h("img", { src: "assets/icon.svg", alt: "", width: 22, height: 22 }), "Usher"),
    h("span", { id: "view", role: "status" }, renderViewStatus(state)),
    h("span", { id: "totals", class: "muted" }, getConnectionStatus(state) === "connected" &&
      `${formatNumber(overview.recent?.requestsPerSecond ?? 0)} requests/s · ${formatInteger(overview.inFlight)} in flight · ${formatCount(overview.connections, "connection")}`),
    hasData && renderTextInput("search", state.searchText, setSearchText, { type: "search", placeholder: "Search service, route, address ( / )", "aria-label": "Search services, routes and addresses", onkeydown: handleKey }),
    renderButton("theme", isDarkTheme(state) ? "Light theme" : "Dark theme", toggleTheme));
}

function renderViewStatus(state) {
  const connectionStatus = getConnectionStatus(state);
  if (connectionStatus !== "connected") {
    return renderBadge({ connecting: "neutral", locked: "warning" }[connectionStatus] ?? "error", connectionLabels[connectionStatus]);
  }
  const { view } = getOverview(state);
  const age = formatAge(view.ageSeconds);
  const labels = { live: "Live view", none: "No view", stale: `View ${age} old`, snapshot: `Snapshot ${age} old` };
  return renderBadge(view.state === "live" ? "ok" : "error", labels[view.state]);
}

function listNotices(state) {
  const connectionStatus = getConnectionStatus(state);
  if (connectionStatus === "connecting") return [];
  if (connectionStatus !== "connected") return [{ severity: "error", subject: "Gateway", text: describeConnectionFailure(state) }];
  const notices = collectMemoizedNotices(getOverview(state), getServices(state));
  if (notices.length === 0) return [{ severity: "ok", subject: "All clear", text: "No failing instances, route conflicts or ZooKeeper errors." }];
  if (notices.length <= maxNotices) return notices;
  const remainder = { severity: "neutral", subject: `${formatInteger(notices.length - maxNotices)} more`, text: "Services with problems come first in the list." };
  return [...notices.slice(0, maxNotices), remainder];
}

function describeConnectionFailure(state) {
  const { error, receivedAt } = state.responses.overview;
  const causes = { unresponsive: "It is not responding", unreachable: "Its admin listener is unreachable", failed: error?.message };
  const age = receivedAt ? ` The data below is from ${formatTime(receivedAt)}, and is out of date.` : "";
  return `${causes[getConnectionStatus(state)]}.${age} Retrying.`;
}

function renderNotice({ severity, subject, text, isService }) {
  return h("li", { key: subject + (isService ? "" : severity), class: "notice " + severity }, isService ? renderServiceLink(subject) : h("b", {}, subject), " ", text);
}

function renderLogin({ login }) {
  return renderForm(submitLogin, { id: "login" },
    h("h2", {}, "This gateway needs its admin token"),
    renderTokenField(login.token, (token) => mergeState("login", { token, error: "" }), { "data-autofocus": true }),
    h("p", { id: "login-error", class: "form-error", role: "alert" }, login.error),
    h("footer", {}, h("button", { class: "primary" }, "Unlock")));
}
