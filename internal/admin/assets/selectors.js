// Values that are derived from the state.

import { diagnoseService, rankSeverity } from "./health.js";

// memoize caches the result for the most recent arguments, which are compared by identity.
export function memoize(compute) {
  let cached = null;
  return (...args) => {
    if (!cached || args.some((arg, index) => arg !== cached.args[index])) cached = { args, result: compute(...args) };
    return cached.result;
  };
}

// createMatcher returns a predicate for texts that contain every word of query, ignoring case.
export function createMatcher(query) {
  const words = query.toLowerCase().split(/\s+/);
  return (text) => {
    const lowerCaseText = text.toLowerCase();
    return words.every((word) => lowerCaseText.includes(word));
  };
}

export function getOverview(state) {
  return state.responses.overview?.data;
}

// getConnectionStatus returns "connecting", "connected", "locked", "unresponsive", "unreachable" or "failed".
export function getConnectionStatus(state) {
  const { data, error, isOverdue } = state.responses.overview ?? {};
  if (error?.statusCode) return error.statusCode === 401 ? "locked" : "failed";
  if (isOverdue || error?.name === "TimeoutError") return "unresponsive";
  if (error) return "unreachable";
  return data ? "connected" : "connecting";
}

const rankServices = memoize((overview, routes) => {
  const conflictsByService = Map.groupBy(overview?.conflicts ?? [], (conflict) => conflict.claimant);
  const routesByService = Map.groupBy(routes ?? [], (route) => route.service);
  // Traffic counts by its order of magnitude, so that rows rarely move.
  const getRank = (service) => 100 * rankSeverity(service.severity) + Number(service.routed) + Math.ceil(Math.log10(1 + service.requests));
  return (overview?.services ?? [])
    .map((service) => ({ ...service, ...diagnoseService(service, conflictsByService.get(service.name) ?? [], routesByService.get(service.name) ?? []) }))
    .sort((a, b) => getRank(b) - getRank(a));
});

// getServices returns the service summaries with their severity and diagnosis, most severe first.
export function getServices(state) {
  return rankServices(getOverview(state), state.responses.routes?.data?.routes);
}

export function getSelectedServiceName(state) {
  return state.serviceName ?? state.defaultServiceName;
}

export function getSelectedService(state) {
  const serviceName = getSelectedServiceName(state);
  return getServices(state).find((service) => service.name === serviceName);
}

// getServiceDetails returns the instances and settings of the selected service, or undefined until they are loaded.
export function getServiceDetails(state) {
  const details = state.responses.service?.data;
  return details?.summary.name === getSelectedServiceName(state) ? details : undefined;
}

// getSeries returns the time series of a service in the response to a history query.
export function getSeries(response, serviceName) {
  const services = response?.data?.services ?? {};
  return Object.hasOwn(services, serviceName) ? services[serviceName] : undefined;
}

const filterRoutes = memoize((routes, conflicts, searchText) => {
  const matches = createMatcher(searchText);
  const shadowedRoutes = (conflicts ?? []).map(({ route, claimant, holder }) => ({ pattern: route, service: claimant, declared: true, holder }));
  const allRoutes = [...shadowedRoutes, ...(routes ?? [])];
  return { totalCount: allRoutes.length, routes: allRoutes.filter((route) => matches(`${route.pattern} ${route.service ?? ""}`)) };
});

// getMatchingRoutes returns the routes that match the search. A shadowed route has the serving service in holder.
export function getMatchingRoutes(state) {
  return filterRoutes(state.responses.routes?.data?.routes, getOverview(state)?.conflicts, state.searchText);
}

const filterServices = memoize((services, routes, searchText, addressMatches) => {
  const query = searchText.trim().toLowerCase();
  if (!query) return services;
  const matches = createMatcher(query);
  const routedNames = new Set(routes.map((route) => route.service));
  const addressesByService = Map.groupBy((addressMatches ?? []).filter(({ address }) => address.toLowerCase().includes(query)), (match) => match.service);
  const results = [];
  for (const service of services) {
    const addresses = addressesByService.get(service.name)?.map((match) => match.address) ?? [];
    // The index of the first true criterion ranks the result.
    const rank = [
      service.name === searchText.trim(),
      service.name.toLowerCase() === query,
      addresses.some((address) => address.toLowerCase() === query),
      matches(service.name),
      routedNames.has(service.name),
      addresses.length > 0,
    ].indexOf(true);
    const isAddressMatch = addresses.length > 0 && !matches(service.name);
    if (rank >= 0) results.push({ ...service, rank, ...(isAddressMatch && { matchingAddresses: addresses }) });
  }
  return results.sort((a, b) => a.rank - b.rank);
});

// getMatchingServices returns the services that match the search by name, route or instance address, exact matches first.
export function getMatchingServices(state, addressMatches = state.responses.search?.data?.matches) {
  return filterServices(getServices(state), getMatchingRoutes(state).routes, state.searchText, addressMatches);
}
