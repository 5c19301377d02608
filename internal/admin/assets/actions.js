// State transitions for navigation, search, the theme and the token.

import { fetchJSON, isValidToken } from "./api.js";
import { formatServiceURL } from "./format.js";
import { buildSearchRequest } from "./queries.js";
import { getMatchingServices, getServices } from "./selectors.js";
import { getState, mergeState, pageSizes, setState } from "./store.js";

export function requestFocus(...ids) {
  setState({ focusRequest: { ids } });
}

export function refreshQueries() {
  setState({ revision: getState().revision + 1 });
}

export function showMoreRows(listName) {
  mergeState("rowLimits", { [listName]: getState().rowLimits[listName] + pageSizes[listName] });
}

// accessStorage returns the result of access, or null if the browser blocks web storage.
function accessStorage(access) {
  try {
    return access();
  } catch {
    return null;
  }
}

export function loadPreferences() {
  setState({
    token: accessStorage(() => sessionStorage.getItem("token")) ?? "",
    theme: accessStorage(() => localStorage.getItem("theme")) ?? "",
  });
}

export function isDarkTheme(state) {
  return state.theme ? state.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
}

export function toggleTheme() {
  const theme = isDarkTheme(getState()) ? "light" : "dark";
  accessStorage(() => localStorage.setItem("theme", theme));
  setState({ theme });
}

// validateToken returns an error message, or "" if token is well formed.
export function validateToken(token) {
  if (!token) return "Enter the admin token.";
  return isValidToken(token) ? "" : "The admin token is one word of printable ASCII characters.";
}

// storeToken also discards a 401 response to the previous token, so that polling resumes.
export function storeToken(token) {
  accessStorage(() => sessionStorage.setItem("token", token));
  setState({ token });
  const { overview } = getState().responses;
  if (token && overview?.error?.statusCode === 401) mergeState("responses", { overview: { ...overview, error: null } });
}

export async function submitLogin() {
  const token = getState().login.token.trim();
  let message = validateToken(token);
  if (!message) message = await fetchJSON({ path: "token" }, token).then(() => "", (error) => error.message);
  if (message) {
    mergeState("login", { error: message });
    requestFocus("token");
    return;
  }
  setState({ login: { token: "", error: "" } });
  storeToken(token);
}

// readLocation applies the URL fragment, and removes a token from it. A dialog never outlives the page that opened it.
export function readLocation() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  if (parameters.has("token")) {
    const token = parameters.get("token").trim();
    if (isValidToken(token)) storeToken(token);
    parameters.delete("token");
    history.replaceState(null, "", location.pathname + location.search + (parameters.size > 0 ? "#" + parameters : ""));
  }
  setState({ serviceName: parameters.get("service") || null, instanceFilter: parameters.get("filter") ?? "", dialog: null });
  mergeState("rowLimits", { instances: pageSizes.instances });
}

// pinDefaultService keeps the initial selection, so that it does not follow the order of the list.
export function pinDefaultService(state) {
  const services = getServices(state);
  if (services.length > 0 && state.defaultServiceName === null) setState({ defaultServiceName: services[0].name });
}

export function setSearchText(searchText) {
  setState({ searchText });
  mergeState("rowLimits", { services: pageSizes.services, routes: pageSizes.routes });
}

// buildResultURL returns the URL of a search result, which filters its instances if it matched by address.
export function buildResultURL(state, service) {
  return formatServiceURL(service.name, service.matchingAddresses && state.searchText.trim());
}

// openFirstResult selects the best match of the search. Unless that is an exact name, it waits for the address matches.
export async function openFirstResult() {
  const { searchText, token } = getState();
  const request = buildSearchRequest(getState());
  if (!request) return;
  let addressMatches;
  if (getMatchingServices(getState())[0]?.name !== searchText.trim()) {
    addressMatches = await fetchJSON(request, token).then((result) => result.matches, () => undefined);
  }
  const state = getState();
  const [service] = getMatchingServices(state, addressMatches);
  if (service && state.searchText === searchText) location.hash = buildResultURL(state, service);
}
