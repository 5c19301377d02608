// Connects the state to the DOM, the URL and the API.

import { loadPreferences, pinDefaultService, readLocation, requestFocus } from "./actions.js";
import { syncQueries } from "./queries.js";
import { getState, setState, subscribe } from "./store.js";
import { syncTap } from "./tap.js";
import { render } from "./vdom.js";
import { getPageTitle, renderPage } from "./view-page.js";

let appliedFocusRequest = null;
const autofocusedElements = new WeakSet();

function updateDocument(state) {
  const title = getPageTitle(state);
  if (document.title !== title) document.title = title;
  if (document.documentElement.dataset.theme !== state.theme) document.documentElement.dataset.theme = state.theme;
  render(document.body, renderPage(state));
  document.querySelector("dialog:not([open])")?.showModal();
  updateFocus(state);
}

// updateFocus focuses a new element with data-autofocus, or else applies a new state.focusRequest.
function updateFocus({ focusRequest }) {
  const element = document.querySelector("[data-autofocus]");
  if (element && !autofocusedElements.has(element)) {
    autofocusedElements.add(element);
    focusElement(element);
  } else if (focusRequest !== appliedFocusRequest) {
    focusElement(focusRequest.ids.map((id) => document.getElementById(id)).find(Boolean));
  }
  appliedFocusRequest = focusRequest;
}

function focusElement(element) {
  element?.focus();
  element?.select?.();
}

function handleShortcut(event) {
  const isTextField = event.target.matches("textarea, select, input:not([type=checkbox])");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || isTextField || getState().dialog) return;
  event.preventDefault();
  requestFocus("search");
}

function updateVisibility() {
  setState({ isVisible: !document.hidden });
}

for (const subscriber of [pinDefaultService, updateDocument, syncQueries, syncTap]) subscribe(subscriber);
addEventListener("keydown", handleShortcut);
addEventListener("hashchange", readLocation);
document.addEventListener("visibilitychange", updateVisibility);
loadPreferences();
readLocation();
updateVisibility();
