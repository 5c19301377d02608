// Classifies services and instances by severity: "error", "warning", "info", "ok" or "neutral".

import { formatAge, formatCount, formatInteger, formatNumber, formatPercent } from "./format.js";

const warningErrorRatio = 0.01;
const criticalErrorRatio = 0.05;
const maxNamedRoutes = 3;

const severityRanks = { error: 3, warning: 2, info: 1 };
const stateSeverities = { ready: "ok", warming: "info", connecting: "info", reserve: "warning", down: "error", ejected: "error", unhealthy: "error" };

export function rankSeverity(severity) {
  return severityRanks[severity] ?? 0;
}

function classifyState(instanceState) {
  return stateSeverities[instanceState] ?? "neutral";
}

export function classifyErrorRatio(ratio) {
  if (ratio >= criticalErrorRatio) return "error";
  return ratio >= warningErrorRatio ? "warning" : "neutral";
}

export function classifyInstance(instance) {
  const isFailing = instance.state === "ready" && getErrorRatio(instance.recent) >= criticalErrorRatio;
  return instance.troubled || isFailing ? "warning" : classifyState(instance.state);
}

// getErrorRatio takes the API's recent figures, which are absent without traffic.
export function getErrorRatio(recent) {
  return recent?.requestsPerSecond ? recent.errorsPerSecond / recent.requestsPerSecond : 0;
}

export function countUsableInstances(service) {
  return Object.entries(service.states)
    .filter(([instanceState]) => !["drained", "draining"].includes(instanceState) && classifyState(instanceState) !== "error")
    .reduce((sum, [, count]) => sum + count, 0);
}

// diagnoseService returns the severity of service and its causes. conflicts are those in which it is shadowed.
export function diagnoseService(service, conflicts, routes) {
  const errorRatio = getErrorRatio(service.recent);
  const isUnavailable = service.routed && countUsableInstances(service) === 0;
  const formatFraction = (count) => `${formatInteger(count)} of ${formatCount(service.instances, "instance")}`;
  const causes = [];
  if (isUnavailable) causes.push("no usable instance" + describeRoutes(routes));
  if (errorRatio >= warningErrorRatio) causes.push(`${formatPercent(errorRatio)} of requests fail`);
  for (const [instanceState, count] of Object.entries(service.states)) {
    if (instanceState === "reserve") causes.push(`${formatFraction(count)} retained after session expiry`);
    else if (classifyState(instanceState) === "error") causes.push(`${formatFraction(count)} ${instanceState}`);
  }
  if (service.troubled) causes.push(`${formatFraction(service.troubled)} degraded (unresponsive, failing or slow)`);
  if (conflicts.length > 0) causes.push(`its route ${conflicts[0].route} is served by ${conflicts[0].holder}`);
  if (conflicts.length > 1) causes.push(formatCount(conflicts.length - 1, "more route conflict"));
  causes.push(...(service.problems ?? []));

  let severity = service.routed ? "ok" : "neutral";
  if (isUnavailable || errorRatio >= criticalErrorRatio) severity = "error";
  else if (causes.length > 0) severity = "warning";
  else if (service.departed) severity = "info";
  if (service.departed) causes.push(`${formatCount(service.departed, "instance")} departed in the last 10 minutes`);
  return { severity, diagnosis: causes.join("; ") };
}

function describeRoutes(routes) {
  if (routes.length === 0) return "";
  const patterns = routes.slice(0, maxNamedRoutes).map((route) => route.pattern);
  const remainder = routes.length > maxNamedRoutes ? ` and ${formatInteger(routes.length - maxNamedRoutes)} more` : "";
  return ` for ${patterns.join(", ")}${remainder}`;
}

// collectNotices returns {severity, subject, text, isService} for everything that needs attention, most severe first.
export function collectNotices(overview, services) {
  const notices = [];
  const addNotice = (severity, subject, text, isService) => notices.push({ severity, subject, text, isService });
  const { view } = overview;
  const cause = view.error ? ` (${view.error})` : "";
  if (view.state === "none") addNotice("error", "ZooKeeper", `The registry has not been read yet${cause}.`);
  else if (view.state !== "live") addNotice("error", "ZooKeeper", `Unreachable${cause}. Traffic follows a view that is ${formatAge(view.ageSeconds)} old.`);
  else if (!overview.ready) addNotice("warning", "Gateway", "Not ready: it is starting or draining.");
  for (const server of overview.ensemble ?? []) {
    if (server.error) addNotice("warning", "ZooKeeper " + server.address, server.error);
  }
  for (const service of services) {
    if (service.diagnosis) addNotice(service.severity, service.name, service.diagnosis, true);
  }
  for (const problem of overview.problems ?? []) addNotice("warning", "Registry", problem);
  if (overview.unroutedPerSecond > 0) addNotice("warning", "Gateway", `${formatNumber(overview.unroutedPerSecond)} requests/s match no route.`);
  return notices.sort((a, b) => rankSeverity(b.severity) - rankSeverity(a.severity));
}
