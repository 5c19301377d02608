// Elements that several views use.

import { requestFocus, showMoreRows } from "./actions.js";
import { formatInteger, formatServiceURL, formatTime } from "./format.js";
import { h } from "./vdom.js";

export function renderBadge(severity, text) {
  return h("span", { class: "badge " + severity }, text);
}

export function renderMuted(...children) {
  return h("span", { class: "muted" }, children);
}

export function renderEmptyState(...children) {
  return h("p", { class: "empty" }, children);
}

export function renderTime(timestamp) {
  return h("time", { class: "muted", datetime: timestamp, title: timestamp }, formatTime(timestamp));
}

// renderServiceName lets a long, qualified name wrap after its dots.
export function renderServiceName(serviceName) {
  return serviceName.split(/(?<=\.)/).map((part, index) => [index > 0 && h("wbr", {}), part]);
}

// renderServiceLink returns a link that selects a service and moves the focus to its panel.
export function renderServiceLink(serviceName, props = {}, children = renderServiceName(serviceName)) {
  return h("a", { href: formatServiceURL(serviceName), onclick: () => requestFocus("service"), ...props }, children);
}

export function renderPanel(id, title, controls, ...children) {
  return h("section", { id: id + "-panel", tabindex: -1, "aria-labelledby": id + "-title" },
    h("div", { class: "panel-header" }, h("h2", { id: id + "-title" }, title), controls),
    children);
}

// renderTable takes the columns as {title, class, hint}.
export function renderTable(id, columns, rows) {
  return h("table", { class: id },
    h("thead", {}, h("tr", {}, columns.map((column) => h("th", { scope: "col", class: column.class, title: column.hint }, column.title)))),
    h("tbody", { id }, rows));
}

// renderTextInput passes each new value to setValue.
export function renderTextInput(id, value, setValue, props = {}) {
  return h("input", { id, type: "text", autocomplete: "off", autocapitalize: "off", spellcheck: "false", value, oninput: (event) => setValue(event.target.value), ...props });
}

export function renderCheckbox(id, label, checked, setChecked) {
  return h("label", { class: "checkbox" }, h("input", { id, type: "checkbox", checked, onchange: (event) => setChecked(event.target.checked) }), label);
}

export function renderButton(id, label, onclick, props = {}) {
  return h("button", { id, type: "button", onclick, ...props }, label);
}

export function renderForm(submit, props, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return h("form", { novalidate: true, onsubmit, ...props }, children);
}

export function renderTokenField(value, setValue, props) {
  return h("label", { key: "token" },
    "Admin token",
    renderTextInput("token", value, setValue, { type: "password", ...props }),
    renderMuted("It is in the file that the gateway's --admin-token-file names, or in its USHER_ADMIN_TOKEN. This tab keeps it until it is closed."));
}

export function renderShowMore(state, listName, rowCount) {
  const hiddenCount = rowCount - state.rowLimits[listName];
  return hiddenCount > 0 && renderButton("more-" + listName, `Show more (${formatInteger(hiddenCount)} left)`, () => showMoreRows(listName), { class: "more" });
}

export function formatMatchCount(matchCount, totalCount) {
  return matchCount === totalCount ? formatInteger(totalCount) : `${formatInteger(matchCount)} of ${formatInteger(totalCount)}`;
}

// renderSparkline plots values, oldest first, on a scale from 0 to maxValue. With skipZeros, 0 means "not measured".
export function renderSparkline(values = [], { severity = "info", maxValue = Math.max(...values), skipZeros = false } = {}) {
  const points = values
    .map((value, index) => value > 0 || !skipZeros ? [(100 * index) / (values.length - 1), 20 - (18 * value) / (maxValue || 1)] : null)
    .filter(Boolean)
    .map(([x, y]) => [x.toFixed(1), y.toFixed(1)]);
  const line = points.join(" ");
  return h("svg", { class: severity, viewBox: "0 0 100 20", preserveAspectRatio: "none", "aria-hidden": "true" },
    points.length > 1 && [h("polygon", { points: `${points[0][0]},20 ${line} ${points.at(-1)[0]},20` }), h("polyline", { points: line })]);
}
